"""Products with int8 weights of any size, through the loops that serve float weights."""

from typing import Any

import numpy as np

from dezero.codegen.cpu.blocked import multiply_together, parts_for
from dezero.codegen.cpu.code import KernelCode
from dezero.codegen.cpu.few_rows import MOST_ROWS, multiply_few_rows
from dezero.codegen.cpu.int8 import Int8Matrix
from dezero.codegen.cpu.launch import generated
from dezero.codegen.cpu.tile import Matrix
from dezero.cuda import Array
from dezero.dtypes import is_single_or_double
from dezero.kernels import int8 as kernels
from dezero.kernels.dispatch import tunes


@generated
def _kernel(code: KernelCode, few_rows: bool, transposed: bool, dtype: np.dtype[Any]) -> None:
    """y (m, n) = x (m, k) @ the weights. All arrays are dense."""
    x, scales, y = (code.operand(i, dtype) for i in (0, 2, 3))
    m, n, k = map(code.integer, range(4, 7))
    b = Int8Matrix.of(code.operand(1, np.dtype(np.int8)), scales, k, n, transposed)
    multiply = multiply_few_rows if few_rows else multiply_together
    multiply(code, dtype, (m, n, k), 1, lambda _: (Matrix(x, k), b, Matrix(y, n).store))


@tunes(kernels.product, "cpu")
def product(x: Array, values: Array, scales: Array, transposed: bool) -> Any:
    (m, k), n = x.shape, values.shape[0 if transposed else 1]
    if not (x.size and is_single_or_double(x.dtype) and x.dtype.isnative):
        return NotImplemented
    y = np.empty((m, n), x.dtype)
    arrays = map(np.ascontiguousarray, (x, values, scales))
    _kernel(m <= MOST_ROWS, transposed, x.dtype)(parts_for(1, m, n, k), *arrays, y, m, n, k)
    return y
