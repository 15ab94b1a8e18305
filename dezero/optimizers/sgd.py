"""Gradient descent with one rate for all elements."""

from dezero.core.variable import Parameter
from dezero.kernels import updates
from dezero.optimizers.checks import check_hyperparameters, refuses_parameters
from dezero.optimizers.optimizer import Optimizer


class SGD(Optimizer):
    """p -= lr * g."""

    @refuses_parameters
    def __init__(self, lr: float = 0.01) -> None:
        super().__init__()
        self.lr = lr
        check_hyperparameters(self, lr=False)

    def update_one(self, param: Parameter) -> None:
        self.apply(updates.sgd, param, self.lr)


class MomentumSGD(Optimizer):
    """v = momentum * v - lr * g, then p += v."""

    @refuses_parameters
    def __init__(self, lr: float = 0.01, momentum: float = 0.9) -> None:
        super().__init__()
        self.lr, self.momentum = lr, momentum
        check_hyperparameters(self, lr=False, momentum=False)

    def update_one(self, param: Parameter) -> None:
        v = self.state_of(param, "v")["v"]
        self.apply(updates.momentum, param, v, self.lr, self.momentum)
