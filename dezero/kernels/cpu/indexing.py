"""Adding rows into a table, which is the gradient of an embedding."""

from typing import Any

from dezero.cuda import Array
from dezero.kernels import indexing
from dezero.kernels.cpu.jit import is_float, jit
from dezero.kernels.dispatch import tunes


@jit
def _add_rows(table: Array, ids: Array, rows: Array) -> None:
    for i in range(len(ids)):
        row = table[ids[i]]
        for j in range(len(row)):
            row[j] += rows[i, j]


@tunes(indexing.add_rows, "cpu")
def add_rows(values: Array, out: Array, ids: Array) -> Any:
    fits = values.dtype == out.dtype and values.shape == ids.shape + out.shape[1:]
    if not (fits and is_float(out) and out.flags.c_contiguous):
        return NotImplemented
    if ids.min() < -len(out) or ids.max() >= len(out):  # for NumPy to refuse
        return NotImplemented
    table, rows = out.reshape(len(out), -1), values.reshape(ids.size, -1)
    return _add_rows(table, ids.astype("intp").reshape(-1), rows)
