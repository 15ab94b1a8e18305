"""The fully connected layer."""

from typing import Any

import numpy as np

import dezero.functions as F
from dezero.core.variable import Parameter, Variable
from dezero.layers.initializers import check_flag, check_size, scaled_normal
from dezero.layers.layer import Layer


class Linear(Layer):
    """x (..., in_size) @ W + b gives (..., out_size).

    Without `in_size`, `W` is created at the first call.
    """

    def __init__(
        self,
        out_size: int,
        nobias: bool = False,
        dtype: Any = np.float32,
        in_size: int | None = None,
    ) -> None:
        check_size("Linear", out_size=out_size, in_size=in_size)
        cure = "The output size comes first: PyTorch's Linear(m, n) is Linear(n, in_size=m) here"
        check_flag("Linear", cure, nobias=nobias)
        self.in_size, self.out_size, self.dtype = in_size, out_size, dtype
        self.W = Parameter(None, name="W")
        self.b = None if nobias else Parameter(np.zeros(out_size, dtype), name="b")
        if in_size is not None:
            self._initialize(in_size)

    def _initialize(self, in_size: int, like: Any = None) -> None:
        self.in_size = in_size
        self.W.data = scaled_normal((in_size, self.out_size), in_size, self.dtype, like)

    def lazy_shape(self, name: str) -> tuple[int | None, ...] | None:
        return (self.in_size, self.out_size) if name == "W" else None

    def forward(self, x: Any) -> Variable:
        if self.W._raw is None:
            if not np.ndim(x):
                raise ValueError("Linear: the input must have shape (..., in_size), not ()")
            self._initialize(np.shape(x)[-1], like=x)
        return F.linear(x, self.W, self.b)
