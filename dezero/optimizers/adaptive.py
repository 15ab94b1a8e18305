"""Optimizers that scale each element's step by the history of its gradient."""

from dezero.core.variable import Parameter
from dezero.kernels import updates
from dezero.optimizers.optimizer import Optimizer, check_hyperparameters


class Adam(Optimizer):
    """Steps by alpha * sqrt(1 - beta2**t) / (1 - beta1**t) * m / (sqrt(v) + eps).

    `m` and `v` are running averages of g and g², and `t` counts each Parameter's own updates.
    """

    def __init__(
        self, alpha: float = 0.001, beta1: float = 0.9, beta2: float = 0.999, eps: float = 1e-8
    ) -> None:
        super().__init__()
        self.t = 0
        self.alpha, self.beta1, self.beta2, self.eps = alpha, beta1, beta2, eps
        check_hyperparameters(self, alpha=False, beta1=True, beta2=True, eps=False)

    @property
    def lr(self) -> float:
        """`alpha` with the bias correction of the latest step. To change the rate, set `alpha`."""
        return self._rate(self.t) if self.t else self.alpha

    @lr.setter
    def lr(self, lr: float) -> None:
        # `adam.lr *= 0.1` would otherwise fold the bias correction into the rate for good.
        raise AttributeError("Adam.lr follows from alpha and the step count: set alpha instead")

    def _rate(self, t: int) -> float:
        return self.alpha * (1 - self.beta2**t) ** 0.5 / (1 - self.beta1**t)

    def update(self) -> None:
        self.t += 1
        super().update()

    def update_one(self, param: Parameter) -> None:
        state = self.state_of(param, "m", "v")
        state["t"] = t = state.get("t", 0) + 1
        settings = self._rate(t), self.beta1, self.beta2, self.eps
        self.apply(updates.adam, param, state["m"], state["v"], *settings)
