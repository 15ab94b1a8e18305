"""Polynomials as vectors of coefficients, highest power first."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.errors import check_real
from dezero.core.operation import Operation
from dezero.core.variable import Variable, as_input, as_operand
from dezero.cuda import Array
from dezero.dtypes import finfo, is_complex
from dezero.functions.arguments import as_float_input, as_inputs, on_device_of
from dezero.functions.arrays.joining import concatenate, with_ndim
from dezero.functions.elementwise.complex_parts import squared_magnitude
from dezero.functions.numerics.sampled import convolve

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


@implements(np.polydiv)
def _polydiv(u: Any, v: Any) -> tuple[Variable, Variable]:
    u, v = (with_ndim(as_float_input(p), 1) for p in as_inputs(u, v))
    quotient = []
    while len(u) >= len(v):
        quotient.append(u[0] / v[0])
        u = (u - quotient[-1] * np.pad(v, (0, len(u) - len(v))))[1:]
    return concatenate(quotient or [0 * u[0]], None), u if len(u) else 0 * v[:1]


def _powers(p: Any, highest: int) -> Any:
    return on_device_of(p, np.arange(highest, 0, -1), p.dtype)


@implements(np.polyder)
def _polyder(p: Any, m: int = 1) -> Variable:
    if m < 0:
        raise ValueError(f"polyder: the order must be at least 0, not {m}")
    for _ in range(m):
        p = p[:-1] * _powers(p, len(p) - 1)
    return p


@implements(np.polyint)
def _polyint(p: Any, m: int = 1, k: Any = None) -> Variable:
    p = as_float_input(p)
    constants = with_ndim(as_operand(0 if k is None else k, p), 1)
    if m < 0 or 1 != len(constants) < m:
        raise ValueError(f"polyint: got order {m} and {len(constants)} constants")
    for i in range(m):
        p = concatenate([p / _powers(p, len(p)), constants[i % len(constants)]], None)
    return p


@implements(np.poly)
def _poly(seq_of_zeros: Any) -> Any:
    if seq_of_zeros.ndim > 2:
        raise ValueError(f"poly: needs roots or a square matrix, not shape {seq_of_zeros.shape}")
    if seq_of_zeros.ndim == 2:
        p = _poly(np.linalg.eigvals(seq_of_zeros))
        return p if is_complex(seq_of_zeros.dtype) else p.real
    p = np.ones_like(seq_of_zeros, shape=(1,))
    for root in with_ndim(seq_of_zeros, 1):
        p = convolve(p, concatenate([1, -root], None))
    return p


class Roots(Operation):
    """The zeros of a polynomial. As p(r) stays 0, each moves by dr = -dp(r) / p'(r)."""

    takes_complex = True

    def forward(self, p: Array) -> Array:
        return np.roots(p)

    def gx(self, gr: Array, r: Array, p: Array) -> Array:
        return gr @ self._jacobian(r, p)

    def jvp(self, tangents: Sequence[Array], r: Array, p: Array) -> Array:
        return self._jacobian(r, p) @ tangents[0]

    def _jacobian(self, r: Array, p: Array) -> Array:
        powers = np.vander(r, len(p))
        slopes = powers[:, 1:] @ (p[:-1] * _powers(p, len(p) - 1))
        return -powers / slopes[:, None]


implements(np.roots)(lambda p: Roots()(with_ndim(as_float_input(p), 1)))


@implements(np.vander)
def _vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    if x.ndim != 1:
        raise ValueError(f"vander: needs a vector, not shape {x.shape}")
    n = len(x) if N is None else N
    factors = np.broadcast_to(x[:, None], (len(x), max(n - 1, 0)))
    powers = np.cumulative_prod(factors, axis=1, include_initial=True)[:, :n]
    return powers if increasing else powers[:, ::-1]


@implements(np.polyfit)
def _polyfit(
    x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    x, y = map(as_float_input, as_inputs(x, y))
    if x.ndim != 1 or y.ndim not in (1, 2) or len(x) != len(y) or deg < 0:
        raise ValueError(f"polyfit: cannot fit degree {deg} to x {x.shape} and y {y.shape}")
    lhs, rhs = _vander(x, deg + 1), y if y.ndim == 2 else y[:, None]
    if w is not None:
        w = as_inputs(x, w)[1][:, None]
        lhs, rhs = lhs * w, rhs * w
    scale = np.linalg.norm(lhs, axis=0)  # columns of one length make a better condition
    rcond = len(x) * float(finfo(x.dtype).eps) if rcond is None else rcond
    inverse = np.linalg.pinv(lhs / scale, rcond) / scale[:, None]
    fit = inverse @ rhs
    coefficients = fit if y.ndim == 2 else fit[:, 0]
    if full:
        return coefficients, *np.linalg.lstsq(lhs / scale, rhs, rcond)[1:], rcond
    if not cov:
        return coefficients
    check_real("polyfit with cov=", lhs)
    variance: Any = np.ones_like(x, shape=rhs.shape[1:])
    if cov != "unscaled":
        if len(x) <= deg + 1:
            raise ValueError(f"polyfit: {len(x)} points leave no residual to scale cov= with")
        variance = squared_magnitude(lhs @ fit - rhs).sum(0) / (len(x) - deg - 1)
    covariance = (inverse @ inverse.T)[..., None] * variance
    return coefficients, covariance if y.ndim == 2 else covariance[..., 0]
