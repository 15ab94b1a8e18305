"""Dropout."""

from typing import Any

from dezero.core.config import current
from dezero.core.operation import Holomorphic
from dezero.core.variable import Variable, as_input
from dezero.cuda import Array
from dezero.kernels import random

__all__ = ["dropout"]


class Dropout(Holomorphic):
    """x * scale where `keep` holds, otherwise 0. `keep` is drawn unless a checkpoint has set it."""

    keep: Array = None

    def __init__(self, ratio: float) -> None:
        self.ratio, self.scale = ratio, 1 / (1 - ratio) if ratio < 1 else 0.0

    def forward(self, x: Array) -> Array:
        if self.keep is None:
            self.keep = random.uniform(x, x.shape) > self.ratio
        return x * self.keep * self.scale

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return self.forward(gy)


def check_ratio(name: str, dropout_ratio: float) -> float:
    """`dropout_ratio` as a Python number; raises unless it is a probability."""
    if not 0 <= dropout_ratio <= 1:
        raise ValueError(f"{name}: the dropout ratio must lie in [0, 1], but is {dropout_ratio}")
    return float(dropout_ratio)


def dropout(x: Any, dropout_ratio: float = 0.5) -> Variable:
    """Zero each element with this probability and scale the rest up, which keeps the mean.

    In test mode `x` passes unchanged. The elements kept are those where
    `np.random.rand(*x.shape) > dropout_ratio`.
    """
    x, ratio = as_input(x), check_ratio("dropout", dropout_ratio)
    return Dropout(ratio)(x) if current().train else x
