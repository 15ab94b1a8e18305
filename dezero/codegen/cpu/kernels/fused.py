"""The kernels that are generated from their references, with sizes that come at run time."""

import math
from typing import Any

import numpy as np

from dezero.codegen.calls import Run, from_reference
from dezero.codegen.cpu.code import KernelCode
from dezero.codegen.cpu.coverage import emits
from dezero.codegen.cpu.executable import eager_executable
from dezero.codegen.cpu.launch import generated
from dezero.codegen.cpu.loops import emit_indexed, indexed_parts
from dezero.codegen.passes.contract import contract
from dezero.codegen.scheduling.fusion import fuse
from dezero.codegen.scheduling.kernels import IndexedKernel
from dezero.codegen.scheduling.lower import lower
from dezero.codegen.scheduling.nests import nest
from dezero.codegen.scheduling.steps import Call
from dezero.cuda import Array
from dezero.dtypes import is_single_or_double
from dezero.ir.program import Program
from dezero.kernels import dispatch, indexing
from dezero.kernels.dispatch import tunes


def _build(program: Program, inputs: list[Any]) -> Run | None:
    strides = {x: array.strides for x, array in zip(program.inputs, inputs, strict=True) if x.ndim}
    if any(stride % x.dtype.itemsize for x in strides for stride in strides[x]):
        return None
    schedule = lower(contract(program), emits, {}, strides)
    updated = [schedule.inputs[x] for x in program.updates]
    if any(isinstance(step, Call) for step in schedule.steps) or not all(x.whole for x in updated):
        return None
    return eager_executable(nest(fuse(schedule), any_size=True))


dispatch.generators["cpu"] = lambda kernel: from_reference(kernel, _build)


@generated
def _rows(code: KernelCode, dtype: np.dtype[Any], scalars: bool, adds: bool) -> None:
    count, length, width = map(code.integer, (3, 4, 5))
    emit_indexed(code, IndexedKernel(dtype, count, length, 1 if scalars else width, adds))


def _move_rows(table: Array, rows: Array, ids: Array, adds: bool) -> Any:
    """`rows = table[ids]`, or `table[ids] += rows`, in place."""
    if not (is_single_or_double(table.dtype) and table.flags.aligned and table.ndim):
        return NotImplemented
    if ids.min() < -len(table) or ids.max() >= len(table):  # for NumPy to refuse
        return NotImplemented
    sizes = ids.size, len(table), math.prod(table.shape[1:])
    arrays = table, np.ascontiguousarray(rows), np.ascontiguousarray(ids, np.int64)
    parts = indexed_parts(IndexedKernel(table.dtype, *sizes, adds))
    return _rows(table.dtype, sizes[2] == 1, adds)(parts, *arrays, *sizes)


@tunes(indexing.take_rows, "cpu")
def take_rows(x: Array, ids: Array) -> Any:
    rows = np.empty(ids.shape + x.shape[1:], x.dtype)
    return rows if _move_rows(x, rows, ids, adds=False) is None else NotImplemented


@tunes(indexing.add_rows, "cpu")
def add_rows(values: Array, out: Array, ids: Array) -> Any:
    """In place, so that the cost is that of the rows and not of the table."""
    fits = values.dtype == out.dtype and values.shape == ids.shape + out.shape[1:]
    return _move_rows(out, values, ids, adds=True) if fits and out.flags.carray else NotImplemented
