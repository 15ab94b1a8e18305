"""Hooks, which change the gradients before an update.

They replace a gradient and never write into it, as it may be shared or read-only.
"""

from typing import Any

import numpy as np

from dezero.core.variable import Parameter
from dezero.dtypes import widened
from dezero.kernels.updates import sum_of_squares
from dezero.optimizers.checks import check_hyperparameters
from dezero.optimizers.optimizer import add_decay, gradient


class WeightDecay:
    """Adds rate * p to each gradient: the gradient of the penalty rate / 2 * p²."""

    decays = True

    def __init__(self, rate: float) -> None:
        self.rate = rate
        check_hyperparameters(self, rate=False)

    def __call__(self, params: list[Parameter]) -> None:
        add_decay(params, self.rate)


class ClipGrad:
    """Scales all gradients by one factor, so that their joint L2 norm is at most `max_norm`.

    Attributes:
        norm: The norm that the latest call found, before clipping: an array with no axes.
    """

    norm: Any = None

    def __init__(self, max_norm: float) -> None:
        if not max_norm >= 0:
            raise ValueError(f"ClipGrad: max_norm must not be negative, not {max_norm}")
        self.max_norm = max_norm

    def __call__(self, params: list[Parameter]) -> None:
        if not params:
            return
        grads = [gradient(param) for param in params]
        self.norm = norm = np.sqrt(sum(sum_of_squares(g) for g in grads))
        scale = np.minimum(self.max_norm / (norm + 1e-6), 1.0)
        for param, g in zip(params, map(widened, grads), strict=True):
            param.grad = (g * scale.astype(g.dtype)).astype(param.dtype, copy=False)


class FreezeParam:
    """Drops the gradients of some layers or Parameters, so that the update passes them by."""

    def __init__(self, *layers: Any) -> None:
        for layer in layers:
            if not isinstance(layer, Parameter) and not hasattr(layer, "params"):
                raise TypeError(
                    f"FreezeParam takes layers and Parameters, not {type(layer).__name__}: "
                    "unpack a list with *"
                )
        self.layers = layers

    def params(self) -> list[Parameter]:
        """The Parameters that it freezes."""
        return [p for x in self.layers for p in ([x] if isinstance(x, Parameter) else x.params())]

    def __call__(self, params: list[Parameter]) -> None:
        for param in self.params():
            param.cleargrad()
