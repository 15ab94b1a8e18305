"""Attention and its gradients, for any sizes and strides. One kernel for each dtype does all."""

import functools
import math
from typing import Any

import numpy as np

from dezero import dtypes
from dezero.codegen.cpu.attention import BLOCK_QUERIES, Block, Head, scratch_elements
from dezero.codegen.cpu.blocked import WORK_PER_PART, divide_up
from dezero.codegen.cpu.code import BOOL, CACHE_LINE, KernelCode
from dezero.codegen.cpu.launch import generated
from dezero.codegen.cpu.tile import Matrix, vector_lanes
from dezero.codegen.threads import get_num_threads
from dezero.cuda import Array
from dezero.kernels import attention as kernels
from dezero.kernels.dispatch import tunes
from dezero.kernels.linear import READING_COST
from dezero.kernels.reduction import Shape

AXES = 6  # of each array in a launch: the group of blocks, three leading axes, rows and columns
TASKS_PER_PART = 4  # so that all parts end at about the same time


@generated
def _kernel(code: KernelCode, dtype: np.dtype[Any], backward: bool) -> None:
    """A task is a group of one head's blocks. With two groups, each has every second block."""
    scratch, scale = code.operand(0, dtype).next_cache_line(), code.real(1, dtype)
    reach, groups, outer, middle, inner, L, S, D, E = map(code.integer, range(2, 11))
    scratch = scratch.at((code.part, scratch_elements(S, code.larger(D, E), backward)))
    with code.tasks(outer * middle * inner * groups) as task:
        group, n = task % groups, task // groups
        index = group, n // (middle * inner), n // inner % middle, n % inner

        def matrix(position: int, dtype: np.dtype[Any]) -> Matrix:
            at = 11 + position * (1 + AXES)
            *steps, row, column = (code.integer(at + 1 + axis) for axis in range(AXES))
            start = code.operand(at, dtype).at(*zip(index, steps, strict=True))
            return Matrix(start, row, column if dtype == BOOL else 1)

        q, k, v, *others = (matrix(i, dtype) for i in range(1, 8 if backward else 5))
        head = Head(q, k, v, matrix(0, BOOL), (L, S, D, E), reach, scale)
        zeros = code.vector(0, dtype, vector_lanes(dtype))
        for gx, features in zip(others[2:], (D, E), strict=False):
            with code.repeat(0, S) as j, code.repeat(0, features, zeros.lanes) as p:
                gx.store(j, p, zeros)
        with code.repeat(group * BLOCK_QUERIES, L, groups * BLOCK_QUERIES) as first:
            block = Block(code, head, first, scratch)
            (block.backward if backward else block.forward)(*others)


@functools.lru_cache(256)
def _steps(shape: Shape, strides: Shape, itemsize: int) -> list[int]:
    """Strides in elements. Axes that an array lacks, or has with length 1, are broadcast."""
    steps = [step // itemsize if n > 1 else 0 for n, step in zip(shape, strides, strict=True)]
    return [0] * (AXES - len(shape)) + steps


_broadcast_shapes = functools.lru_cache(256)(np.broadcast_shapes)


def _in_whole_vectors(x: Array) -> Array:
    """x, or a copy that zeros fill up, whose features lie along the memory in whole vectors."""
    features, lanes = x.shape[-1], vector_lanes(x.dtype)
    if not features % lanes and x.strides[-1] == x.itemsize and x.flags.aligned:
        return x
    copy = np.zeros((*x.shape[:-1], divide_up(features, lanes) * lanes), x.dtype)
    copy[..., :features] = x
    return copy


class _Call:
    """The arguments of one call: q, k, v and perhaps gy. `suits` tells if the kernel takes them."""

    def __init__(self, arrays: list[Array], mask: Array | None, causal: bool, scale: float) -> None:
        arrays = [dtypes.widened(x) for x in arrays]
        (q, k, *_), self.mask, self.scale = arrays, mask, scale
        self.lead = _broadcast_shapes(*[x.shape[:-2] for x in arrays])
        self.dtype, self.L, self.S = q.dtype, q.shape[-2], k.shape[-2]
        self.suits = dtypes.is_single_or_double(q.dtype) and len(self.lead) <= 3
        self.suits &= all(x.dtype == q.dtype and x.size for x in arrays)
        if not self.suits:
            return
        self.arrays = list(map(_in_whole_vectors, arrays))
        self.D, self.E = self.arrays[1].shape[-1], self.arrays[2].shape[-1]
        self.reach = self.S - self.L + 1 if causal else self.S
        work = math.prod(self.lead) * (self.L + READING_COST) * self.S * (self.D + self.E)
        self.parts = max(1, min(get_num_threads(), work // WORK_PER_PART))

    def groups(self, tasks: int) -> int:
        """Into how many groups to cut each head's blocks, for about so many tasks in all."""
        return min(divide_up(tasks, math.prod(self.lead)), divide_up(self.L, BLOCK_QUERIES))

    def empty(self, rows: int, features: int) -> Array:
        """With the heads of a position side by side, which is how a Linear layer wants them."""
        if len(self.lead) < 2:
            return np.empty((*self.lead, rows, features), self.dtype)
        samples, *heads = self.lead
        x = np.empty((samples, rows, *heads, features), self.dtype)
        return x.transpose(0, *range(2, x.ndim - 1), 1, -1)

    def run(self, groups: int, *results: Array) -> None:
        backward, parts = len(results) > 1, min(self.parts, groups * math.prod(self.lead))
        elements = parts * scratch_elements(self.S, max(self.D, self.E), backward)
        arguments = [np.empty(elements + CACHE_LINE, self.dtype), self.scale, self.reach, groups]
        arguments += [*(1, 1, 1, *self.lead)[-3:], self.L, self.S, self.D, self.E]
        for x in (self.mask, *self.arrays, *results):
            steps = [0] * AXES if x is None else _steps(x.shape, x.strides, x.itemsize)
            arguments += [x, *steps]
        _kernel(self.dtype, backward)(parts, *arguments)


def _all_finite(*rows: Array) -> bool:
    """A hidden key has weight 0, and 0 * NaN is NaN here. The reference keeps such a NaN hidden.

    It is enough to look at the last query and the first key, which meet all the others.
    """
    return all(np.isfinite(row).all() for row in rows)


@tunes(kernels.attention, "cpu")
def attention(q: Array, k: Array, v: Array, mask: Array | None, causal: bool, scale: float) -> Any:
    if mask is not None and q.shape[-2] == 1 and mask.shape[-1:] == k.shape[-2:-1] and mask.size:
        used = mask.reshape(-1, mask.shape[-1]).any(axis=0)  # A cache ends in empty places.
        stop = len(used) - used[::-1].argmax()
        k, v, mask = k[..., :stop, :], v[..., :stop, :], mask[..., :stop]
    shares_keys = min(q.ndim, k.ndim, v.ndim) > 2 and k.shape[-3] == v.shape[-3] == 1 < q.shape[-3]
    if shares_keys and q.shape[-2] == 1:  # as the rows of one head, these read their keys once
        mask = mask if mask is None or mask.ndim < 3 else mask.swapaxes(-2, -3)
        y = attention(q.swapaxes(-2, -3), k, v, mask, False, scale)
        return y if y is NotImplemented else y.swapaxes(-2, -3)
    call = _Call([q, k, v], mask, causal, scale)
    if not call.suits:
        return NotImplemented
    y = call.empty(call.L, call.E)
    call.run(call.groups(TASKS_PER_PART * call.parts), y)
    if not _all_finite(y[..., -1, :]):
        return NotImplemented
    y = y[..., : v.shape[-1]]
    return dtypes.narrowed(y, q) if q.dtype == k.dtype == v.dtype else y


@tunes(kernels.attention_backward, "cpu")
def attention_backward(
    gy: Array, q: Array, k: Array, v: Array, mask: Array | None, causal: bool, scale: float
) -> Any:
    call = _Call([q, k, v, gy], mask, causal, scale)
    if not call.suits:
        return NotImplemented
    gq, groups = call.empty(call.L, call.D), call.groups(call.parts)
    if groups == 1:
        gk, gv = call.empty(call.S, call.D), call.empty(call.S, call.E)
        call.run(1, gq, gk, gv)
    else:  # too few heads for the threads: each group adds to sums of its own
        shape = groups, *(1, 1, 1, *call.lead)[-3:], call.S
        sums = [np.empty((*shape, features), call.dtype) for features in (call.D, call.E)]
        call.run(groups, gq, *sums)
        gk, gv = (x.sum(axis=0).reshape(*call.lead, call.S, -1) for x in sums)
    if not _all_finite(gq[..., -1, :], gk[..., 0, :], gv[..., 0, :]):
        return NotImplemented
    return gq[..., : q.shape[-1]], gk[..., : k.shape[-1]], gv[..., : v.shape[-1]]
