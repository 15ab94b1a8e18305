"""The maxima of groups of rows."""

import math
from typing import Any

import numpy as np

from dezero.codegen.cpu.code import Integer, KernelCode
from dezero.codegen.cpu.instructions import emit
from dezero.codegen.cpu.launch import generated
from dezero.codegen.cpu.tile import Size, in_vectors, vector_lanes
from dezero.cuda import Array
from dezero.dtypes import is_single_or_double
from dezero.kernels import segments as kernels
from dezero.kernels.dispatch import tunes


@generated
def _maxima(code: KernelCode, dtype: np.dtype[Any]) -> None:
    x, y, ids = code.operand(0, dtype), code.operand(1, dtype), code.operand(2, np.dtype(np.int64))
    rows, width = code.integer(3), code.integer(4)
    with code.repeat(0, rows) as i:
        segment = Integer(code, code.load(ids.at((i, 1)).address))

        def compare(j: Size, lanes: int) -> None:
            top, row = y.at((segment, width), (j, 1)), x.at((i, width), (j, 1))
            top.store(emit("maximum", dtype, top.load(lanes), row.load(lanes)))

        in_vectors(code, width, vector_lanes(dtype), compare)


@tunes(kernels.segment_max, "cpu")
def segment_max(x: Array, ids: Array, count: int) -> Any:
    if not is_single_or_double(x.dtype) or ids.min() < 0 or ids.max() >= count:
        return NotImplemented
    y = np.full((count, *x.shape[1:]), -np.inf, x.dtype)
    arrays = np.ascontiguousarray(x), y, np.ascontiguousarray(ids, np.int64)
    _maxima(x.dtype)(1, *arrays, len(x), math.prod(x.shape[1:]))
    return y
