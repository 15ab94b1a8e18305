"""Polynomials as vectors of coefficients, highest power first."""

from typing import Any

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.variable import Variable, as_input, as_operand
from dezero.functions.arguments import as_inputs, beside, floating
from dezero.functions.joining import concatenate, with_ndim
from dezero.functions.sampled import convolve

__all__ = ["polyval"]


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Variable:
    """p[0] xⁿ + ... + p[n - 1] x + p[n], by Horner's rule."""
    if isinstance(p, list | tuple):  # whose numbers stay weak, so that float32 stays float32
        x, *p = as_inputs(x, *p)
    else:
        x, p = as_inputs(x, p)
    y = as_input(np.zeros_like(x))
    for coefficient in p:
        y = y * x + coefficient
    return y


def _aligned(a1: Any, a2: Any) -> list[Any]:
    pair = [with_ndim(p, 1) for p in as_inputs(a1, a2)]
    return [np.pad(p, (max(map(len, pair)) - len(p), 0)) for p in pair]


implements(np.polyadd)(lambda a1, a2: np.add(*_aligned(a1, a2)))
implements(np.polysub)(lambda a1, a2: np.subtract(*_aligned(a1, a2)))
implements(np.polymul)(lambda a1, a2: convolve(a1, a2))  # a leading 0 stays: it has a gradient


def _powers(p: Any, highest: int) -> Any:
    return beside(p, np.arange(highest, 0, -1), p.dtype)


@implements(np.polyder)
def _polyder(p: Any, m: int = 1) -> Variable:
    if m < 0:
        raise ValueError(f"polyder: the order must be at least 0, not {m}")
    for _ in range(m):
        p = p[:-1] * _powers(p, len(p) - 1)
    return p


@implements(np.polyint)
def _polyint(p: Any, m: int = 1, k: Any = None) -> Variable:
    p = floating(p)
    constants = with_ndim(as_operand(0 if k is None else k, p), 1)
    if m < 0 or 1 != len(constants) < m:
        raise ValueError(f"polyint: got order {m} and {len(constants)} constants")
    for i in range(m):
        p = concatenate([p / _powers(p, len(p)), constants[i % len(constants)]], None)
    return p


@implements(np.poly)
def _poly(seq_of_zeros: Any) -> Any:
    if seq_of_zeros.ndim > 1:
        raise ValueError(f"poly: needs a vector of roots, not shape {seq_of_zeros.shape}")
    p: Any = np.ones_like(seq_of_zeros, shape=(1,))
    for root in with_ndim(seq_of_zeros, 1):
        p = convolve(p, concatenate([1, -root], None))
    return p


@implements(np.vander)
def _vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    if x.ndim != 1:
        raise ValueError(f"vander: needs a vector, not shape {x.shape}")
    n = len(x) if N is None else N
    factors = np.broadcast_to(x[:, None], (len(x), max(n - 1, 0)))
    powers = np.cumulative_prod(factors, axis=1, include_initial=True)[:, :n]
    return powers if increasing else powers[:, ::-1]


@implements(np.polyfit)
def _polyfit(x: Any, y: Any, deg: int, rcond: Any = None, *, w: Any = None) -> Any:
    x, y = map(floating, as_inputs(x, y))
    if x.ndim != 1 or y.ndim not in (1, 2) or len(x) != len(y) or deg < 0:
        raise ValueError(f"polyfit: cannot fit degree {deg} to x {x.shape} and y {y.shape}")
    lhs, rhs = _vander(x, deg + 1), y if y.ndim == 2 else y[:, None]
    if w is not None:
        w = as_inputs(x, w)[1][:, None]
        lhs, rhs = lhs * w, rhs * w
    scale = np.linalg.norm(lhs, axis=0)  # columns of one length make a better condition
    rcond = len(x) * float(np.finfo(x.dtype).eps) if rcond is None else rcond
    fit = np.linalg.pinv(lhs / scale, rcond) @ rhs / scale[:, None]
    return fit if y.ndim == 2 else fit[:, 0]
