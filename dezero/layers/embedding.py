"""The embedding layer."""

from typing import Any

import numpy as np

import dezero.functions as F
from dezero.core.variable import Parameter, Variable
from dezero.layers.initializers import check_size, scaled_normal
from dezero.layers.layer import Layer


class EmbedID(Layer):
    """Maps integer ids (...) in [0, in_size) to learned vectors (..., out_size).

    They start as normal numbers, scaled by 1 / sqrt(fan_in).
    """

    def __init__(
        self, in_size: int, out_size: int, dtype: Any = np.float32, fan_in: int = 1
    ) -> None:
        check_size("EmbedID", in_size=in_size, out_size=out_size)
        self.in_size, self.out_size = in_size, out_size
        self.W = Parameter(scaled_normal((in_size, out_size), fan_in, dtype), name="W")

    def forward(self, x: Any) -> Variable:
        return F.embed_id(x, self.W)

    def logits(self, x: Any) -> Variable:
        """The product (..., in_size) of x (..., out_size) with each vector: a tied output layer."""
        return F.linear(x, self.W.T)
