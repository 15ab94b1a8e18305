"""Attention one head at a time, and in it a few queries at a time, so that scores stay in cache.

Operands are copied into buffers that are padded to whole tiles, so no product has an edge to
treat. The loops take arrays as (N, length, heads, features), which is how a Linear layer leaves
them. Under a causal mask, a block of queries skips the keys that none of them sees.
"""

from typing import Any

import numpy as np

from dezero.cuda import Array
from dezero.kernels import attention as kernels
from dezero.kernels.cpu.jit import ONE, ZERO, inner, is_float
from dezero.kernels.cpu.simd import TILE_ROWS, advance, multiply_tile, pointer, tile_columns
from dezero.kernels.cpu.softmax_rows import backward_rows, normalize_rows
from dezero.kernels.cpu.threads import parallel, share
from dezero.kernels.dispatch import tunes

_BLOCK: Any = np.intp(4 * TILE_ROWS)  # queries


@inner
def _round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


@inner
def _zeros(like: Array, rows: int, columns: int) -> Array:
    return np.zeros((rows, columns), like.dtype)


@inner
def _padded(x: Array, length: int) -> int:
    return _round_up(length, tile_columns(pointer(x)))


@inner
def _product(
    c: Array, m: int, n: int, depth: int, a: Array, a_row: int, a_step: int, b: Array,
    start: Array, start_row: int,
) -> None:  # fmt: skip
    """c (m, n) = start + a (m, depth) @ b[:depth, :n], with m rounded up to whole tiles."""
    for j in range(0, n, tile_columns(pointer(c))):
        for i in range(0, m, TILE_ROWS):
            multiply_tile(
                depth, advance(pointer(a), i * a_row), a_row, a_step,
                advance(pointer(b), j), b.shape[1], advance(pointer(c), i * n + j), n,
                advance(pointer(start), i * start_row + j), start_row,
            )  # fmt: skip


@inner
def _features(x: Array, head: int, position: int) -> tuple[Any, int]:
    """Where a head's features are at one position, and the step to the next position."""
    _, length, heads, size = x.shape  # `head` counts through the whole batch
    offset = ((head // heads * length + position) * heads + head % heads) * size
    return advance(pointer(x), offset), heads * size


@inner
def _load(buffer: Array, x: Array, head: int, first: int, rows: int, scale: float) -> None:
    source, step = _features(x, head, first)
    for i in range(rows):
        for j in range(x.shape[3]):
            buffer[i, j] = source[i * step + j] * scale


@inner
def _load_transposed(buffer: Array, x: Array, head: int) -> None:
    source, step = _features(x, head, 0)
    for i in range(x.shape[1]):
        for j in range(x.shape[3]):
            buffer[j, i] = source[i * step + j]


@inner
def _store(buffer: Array, x: Array, head: int, first: int, rows: int, scale: float) -> None:
    to, step = _features(x, head, first)
    for i in range(rows):
        for j in range(x.shape[3]):
            to[i * step + j] = buffer[i, j] * scale


@inner
def _weights(
    p: Array, qs: Array, kT: Array, zeros: Array, mask: Array, causal: bool,
    sizes: tuple[int, int, int], head: int, first: int,
) -> tuple[int, int, int]:  # fmt: skip
    """Put a block's weights in `p`. Returns its numbers of queries, keys and padded columns."""
    heads, L, S = sizes
    rows, reach = min(_BLOCK, L - first), first + S - L + 1 if causal else S
    keys = min(_round_up(max(reach + rows - 1, 1), TILE_ROWS), S)
    span = _padded(p, keys)
    _product(p, rows, span, len(kT), qs, qs.shape[1], ONE, kT, zeros, ZERO)
    plane = head // heads % mask.shape[0] * mask.shape[1] + head % heads % mask.shape[1]
    for i in range(rows):
        row = advance(pointer(p), i * span)
        for j in range(max(min(keys, reach + i), 0), span):
            row[j] = -np.inf
        if mask.size:
            seen = advance(pointer(mask), (plane * mask.shape[2] + (first + i) % mask.shape[2]) * S)
            for j in range(keys):
                row[j] = row[j] if seen[j] else p.dtype.type(-np.inf)
    normalize_rows(pointer(p), rows, span, p.dtype.type(1))
    return rows, keys, span


@parallel
def _forward(
    part: int, parts: int, y: Array, q: Array, k: Array, v: Array, mask: Array, causal: bool,
    scale: float,
) -> None:  # fmt: skip
    (samples, L, heads, D), (_, S, _, E), one = q.shape, v.shape, q.dtype.type(1)
    Sp, Dp, Ep = _padded(q, S + TILE_ROWS), _padded(q, D), _padded(q, E)
    kT, vs, p = _zeros(q, D, Sp), _zeros(q, S, Ep), _zeros(q, _BLOCK, Sp)
    qs, ys, zeros = _zeros(q, _BLOCK, Dp), _zeros(q, _BLOCK, Ep), _zeros(q, ONE, Sp + Ep)
    start, stop = share(samples * heads, part, parts)
    for head in range(start, stop):
        _load_transposed(kT, k, head)
        _load(vs, v, head, ZERO, S, one)
        for first in range(0, L, _BLOCK):
            _load(qs, q, head, first, min(_BLOCK, L - first), scale)
            rows, keys, span = _weights(p, qs, kT, zeros, mask, causal, (heads, L, S), head, first)
            _product(ys, rows, Ep, keys, p, span, ONE, vs, zeros, ZERO)
            _store(ys, y, head, first, rows, one)


@parallel
def _backward(
    part: int, parts: int, gq: Array, gk: Array, gv: Array, q: Array, k: Array, v: Array,
    gy: Array, mask: Array, causal: bool, scale: float,
) -> None:  # fmt: skip
    (samples, L, heads, D), (_, S, _, E), one = q.shape, v.shape, q.dtype.type(1)
    Sp, Dp, Ep = _padded(q, S + TILE_ROWS), _padded(q, D), _padded(q, E)
    kT, vT, ks = _zeros(q, D, Sp), _zeros(q, E, Sp), _zeros(q, S, Dp)
    p, gp, zeros = _zeros(q, _BLOCK, Sp), _zeros(q, _BLOCK, Sp), _zeros(q, ONE, Sp + Dp)
    qs, gqs, gys = _zeros(q, _BLOCK, Dp), _zeros(q, _BLOCK, Dp), _zeros(q, _BLOCK, Ep)
    start, stop = share(samples * heads, part, parts)
    for head in range(start, stop):
        gks, gvs = _zeros(q, Sp, Dp), _zeros(q, Sp, Ep)
        _load_transposed(kT, k, head)
        _load_transposed(vT, v, head)
        _load(ks, k, head, ZERO, S, one)
        for first in range(0, L, _BLOCK):
            _load(qs, q, head, first, min(_BLOCK, L - first), scale)
            rows, keys, span = _weights(p, qs, kT, zeros, mask, causal, (heads, L, S), head, first)
            _load(gys, gy, head, first, rows, one)
            _product(gp, rows, span, E, gys, Ep, ONE, vT, zeros, ZERO)
            backward_rows(pointer(gp), pointer(gp), pointer(p), rows, span, one - one)
            _product(gvs, keys, Ep, rows, p, ONE, span, gys, gvs, Ep)
            _product(gks, keys, Dp, rows, gp, ONE, span, qs, gks, Dp)
            _product(gqs, rows, Dp, keys, gp, span, ONE, ks, zeros, ZERO)
            _store(gqs, gq, head, first, rows, scale)
        _store(gks, gk, head, ZERO, S, one)
        _store(gvs, gv, head, ZERO, S, one)


def _four_axes(x: Array) -> Array:
    return x.reshape((1,) * (4 - x.ndim) + x.shape)


def _operands(*arrays: Array) -> list[Array] | None:
    """Arrays that start with the queries, laid out for the loops; None if those do not suit."""
    q, lead = arrays[0], np.broadcast_shapes(*[x.shape[:-2] for x in arrays])
    alike = all(x.dtype == q.dtype and x.size for x in arrays)
    if not (alike and is_float(q) and len(lead) <= 2 and q.shape[-2] >= TILE_ROWS):
        return None
    full = [x if x.shape[:-2] == lead else np.broadcast_to(x, lead + x.shape[-2:]) for x in arrays]
    return [np.require(_four_axes(x).swapaxes(1, 2), requirements=["C", "A", "W"]) for x in full]


def _mask(mask: Array | None, keys: int) -> Array:
    """The mask with four axes, of which only the last is broadcast. An empty one hides nothing."""
    if mask is None:
        return np.empty((1, 1, 1, 0), np.uint8)
    mask = _four_axes(mask)
    return np.broadcast_to(mask, (*mask.shape[:3], keys)).astype(np.uint8, order="C")


def _restored(x: Array, ndim: int) -> Array:
    return x.swapaxes(1, 2)[(0,) * (4 - ndim)]


@tunes(kernels.attention, "cpu")
def attention(q: Array, k: Array, v: Array, mask: Array | None, causal: bool, scale: float) -> Any:
    if (operands := _operands(q, k, v)) is None:
        return NotImplemented
    y, keys = np.empty((*operands[0].shape[:3], v.shape[-1]), q.dtype), k.shape[-2]
    _forward(y.size * keys // 8, y, *operands, _mask(mask, keys), causal, q.dtype.type(scale))
    # A skipped key would have spread its NaN, as 0 * NaN. The last query skips none, and shows it.
    if not np.isfinite(y[:, -1]).all():
        return NotImplemented
    return _restored(y, max(q.ndim, k.ndim, v.ndim))


@tunes(kernels.attention_backward, "cpu")
def attention_backward(
    gy: Array, q: Array, k: Array, v: Array, mask: Array | None, causal: bool, scale: float
) -> Any:
    if (operands := _operands(q, k, v, gy)) is None:
        return NotImplemented
    (gq, gk, gv), keys = map(np.empty_like, operands[:3]), k.shape[-2]
    settings = _mask(mask, keys), causal, q.dtype.type(scale)
    _backward(gy.size * keys // 4, gq, gk, gv, *operands, *settings)
    if not (np.isfinite(gq[:, -1]).all() and np.isfinite(gk[:, 0]).all()):  # as above
        return NotImplemented
    return tuple(_restored(gx, gy.ndim) for gx in (gq, gk, gv))
