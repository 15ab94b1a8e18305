"""Products with a matrix of int8 weights, which is never held as floats."""

from typing import Any

import numpy as np

from dezero import dtypes
from dezero.core.operation import Bilinear
from dezero.core.variable import Variable, as_operand, raw
from dezero.cuda import Array
from dezero.kernels import int8
from dezero.kernels.linear import as_rows

__all__ = ["int8_linear"]


class Int8Product(Bilinear):
    """x @ W, or x @ Wᵀ if `transposed`, where W is `values` times the scales of their blocks."""

    def __init__(self, values: Array, transposed: bool) -> None:
        self.values, self.transposed = values, transposed

    def forward(self, x: Array, scales: Array) -> Array:
        x = dtypes.as_float(x)
        rows = as_rows(dtypes.widened(x))
        y = int8.product(rows, self.values, scales.astype(rows.dtype, copy=False), self.transposed)
        return dtypes.narrowed(y, x).reshape(*x.shape[:-1], y.shape[1])

    def gx0(self, gy: Any, y: Any, x: Any, scales: Any) -> Any:
        back = Int8Product(self.values, not self.transposed)
        return back(gy, scales) if isinstance(gy, Variable) else back.forward(gy, scales)

    def gx1(self, gy: Any, y: Any, x: Any, scales: Any) -> Any:
        left, right = (gy, x) if self.transposed else (x, gy)
        terms = (as_rows(left).T @ as_rows(right)).astype(scales.dtype) * self.values
        padded = np.pad(terms, ((0, 0), (0, -terms.shape[1] % int8.BLOCK)))
        return padded.reshape(*scales.shape, int8.BLOCK).sum(axis=-1)


def int8_linear(x: Any, values: Any, scales: Any, b: Any = None) -> Variable:
    """x (..., I) @ Wᵀ + b (O,) gives (..., O), for weights W (O, I) that are stored as int8.

    W[o, i] is `values[o, i] * scales[o, i // 64]`. The values are constants, and the product
    has the dtype of x. `L.quantize` makes layers that call this.

    >>> int8_linear([1.0, 2.0], np.array([[10, 20]], np.int8), [[0.5]])
    variable([25.])
    """
    x, scales = as_operand(x), as_operand(scales)
    values = raw(as_operand(values))
    if values.dtype != np.int8 or dtypes.is_complex(x.dtype) or not dtypes.is_float(scales.dtype):
        raise TypeError(
            "int8_linear: needs a real x, int8 values and float scales, not "
            f"{x.dtype}, {values.dtype} and {scales.dtype}"
        )
    if values.ndim != 2 or scales.shape != (len(values), int8.count_blocks(values.shape[1])):
        raise ValueError(
            f"int8_linear: values (O, I) need scales (O, ceil(I / {int8.BLOCK})), but their "
            f"shapes are {values.shape} and {scales.shape}"
        )
    if x.shape[-1:] != values.shape[1:]:
        raise ValueError(f"int8_linear: x must have shape (..., {values.shape[1]}), not {x.shape}")
    y = Int8Product(values, transposed=True)(x, scales)
    return y if b is None else y + b
