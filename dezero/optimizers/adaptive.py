"""Optimizers that scale each element's step by the history of its gradient."""

import warnings

from dezero.core.variable import Parameter
from dezero.kernels import updates
from dezero.optimizers.checks import check_hyperparameters, refuses_parameters
from dezero.optimizers.optimizer import Optimizer


class AdaGrad(Optimizer):
    """Steps by lr * g / (sqrt(h) + eps), where `h` is the sum of all g² so far."""

    @refuses_parameters
    def __init__(self, lr: float = 0.001, eps: float = 1e-8) -> None:
        super().__init__()
        self.lr, self.eps = lr, eps
        check_hyperparameters(self, lr=False, eps=False)

    def update_one(self, param: Parameter) -> None:
        h = self.state_of(param, "h")["h"]
        self.apply(updates.rmsprop, param, h, self.lr, 1.0, 1.0, self.eps)


class RMSprop(Optimizer):
    """Steps by lr * g / (sqrt(v) + eps), where v = rho * v + (1 - rho) * g²."""

    @refuses_parameters
    def __init__(self, lr: float = 0.01, rho: float = 0.99, eps: float = 1e-8) -> None:
        super().__init__()
        self.lr, self.rho, self.eps = lr, rho, eps
        check_hyperparameters(self, lr=False, rho=True, eps=False)

    def update_one(self, param: Parameter) -> None:
        v = self.state_of(param, "v")["v"]
        self.apply(updates.rmsprop, param, v, self.lr, self.rho, 1 - self.rho, self.eps)


class AdaDelta(Optimizer):
    """Steps by lr * dx, where dx = sqrt((u + eps) / (v + eps)) * g.

    `v` and `u` are running averages of g² and dx², which decay by `rho`.
    """

    @refuses_parameters
    def __init__(self, rho: float = 0.95, eps: float = 1e-6, lr: float = 1.0) -> None:
        super().__init__()
        self.rho, self.eps, self.lr = rho, eps, lr
        check_hyperparameters(self, rho=True, eps=False, lr=False)
        if 0 < rho <= 0.1:
            warnings.warn(
                f"AdaDelta: rho, usually near 0.95, comes first. For a rate, write lr={rho}",
                stacklevel=3,
            )

    def update_one(self, param: Parameter) -> None:
        state = self.state_of(param, "v", "u")
        self.apply(updates.adadelta, param, state["v"], state["u"], self.lr, self.rho, self.eps)


class Adam(Optimizer):
    """Steps by alpha * sqrt(1 - beta2**t) / (1 - beta1**t) * m / (sqrt(v) + eps).

    `m` and `v` are running averages of g and g², and `t` counts each Parameter's own updates.
    The argument `lr` is another name for `alpha`.
    """

    rate_name = "alpha"

    @refuses_parameters
    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        *,
        lr: float | None = None,
    ) -> None:
        super().__init__()
        if lr is not None:
            if alpha not in (0.001, lr):
                raise TypeError(f"Adam: lr={lr} is another name for alpha={alpha}: give only one")
            alpha = lr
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
        try:
            super().update()
        except BaseException:
            self.t -= 1  # a step that a hook refused was not taken
            raise

    def update_one(self, param: Parameter) -> None:
        state = self.state_of(param, "m", "v")
        state["t"] = t = state.get("t", 0) + 1
        settings = self._rate(t), self.beta1, self.beta2, self.eps
        self.apply(updates.adam, param, state["m"], state["v"], *settings)


class AdamW(Optimizer):
    """Shrinks p by the factor 1 - lr * weight_decay, then takes a step of Adam.

    As in PyTorch, and unlike in `Adam`, eps is added after the bias correction of `v`.
    """

    @refuses_parameters
    def __init__(
        self,
        lr: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__()
        self.lr, self.beta1, self.beta2, self.eps = lr, beta1, beta2, eps
        self.weight_decay = weight_decay
        check_hyperparameters(self, lr=False, beta1=True, beta2=True, eps=False, weight_decay=False)

    @property
    def alpha(self) -> float:
        """Another name for `lr`, so that a loop written for `Adam` still sets the rate."""
        return self.lr

    @alpha.setter
    def alpha(self, alpha: float) -> None:
        self.lr = alpha

    def update_one(self, param: Parameter) -> None:
        state = self.state_of(param, "m", "v")
        state["t"] = t = state.get("t", 0) + 1
        root = (1 - self.beta2**t) ** 0.5
        settings = self.lr * root / (1 - self.beta1**t), self.beta1, self.beta2, self.eps * root
        shrink = 1 - self.lr * self.weight_decay
        self.apply(updates.adamw, param, state["m"], state["v"], shrink, *settings)
