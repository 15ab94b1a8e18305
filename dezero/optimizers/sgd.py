"""Gradient descent with one rate for all elements."""

from dezero.core.variable import Parameter
from dezero.kernels import updates
from dezero.optimizers.optimizer import Optimizer, check_hyperparameters


class SGD(Optimizer):
    """p -= lr * g."""

    def __init__(self, lr: float = 0.01) -> None:
        super().__init__()
        self.lr = lr
        check_hyperparameters(self, lr=False)

    def update_one(self, param: Parameter) -> None:
        self.apply(updates.sgd, param, self.lr)
