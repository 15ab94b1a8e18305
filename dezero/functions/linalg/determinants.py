"""Determinants. Their gradient is the matrix of cofactors, which singular matrices have too."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.operation import Operation
from dezero.core.variable import Variable, raw
from dezero.cuda import Array
from dezero.dtypes import conjugated, finfo, is_complex
from dezero.functions.arguments import on_device_of, row_minus_column
from dezero.functions.linalg.matrices import (
    as_matrices,
    checked_inv,
    diagonal_of,
    epsilon,
    mT,
    raise_if_any,
)
from dezero.functions.reductions.cumulative import product_of_others
from dezero.kernels.dispatch import kernel
from dezero.kernels.indexing import gather

BY_MINORS = 4
"""Up to this size, cofactors are smaller determinants, and so exact at every order."""


def _signed_svd(a: Array) -> tuple[Array, Array, Array, Array]:
    """The cofactors of a unitary U are det(U) conj(U), so the factors come conjugated."""
    U, s, Vh = np.linalg.svd(a, full_matrices=False)
    return np.sign(np.linalg.det(U @ Vh))[..., None, None], conjugated(U), s, conjugated(Vh)


@kernel
def _cofactors_by_svd(a: Array) -> Array:
    sign, U, s, Vh = _signed_svd(a)
    return sign * (U * product_of_others(s)[..., None, :]) @ Vh


def _curvature(a: Array, direction: Array) -> Array:
    """The Hessian of det times a direction, from products of all singular values but two."""
    (sign, U, s, Vh), same = _signed_svd(a), row_minus_column(a) == 0
    products = np.where(same, 0, product_of_others(np.where(same, 1, s[..., None, :])))
    turned = mT(U) @ direction @ mT(Vh)
    change = np.where(same, products @ diagonal_of(turned)[..., None], -products * mT(turned))
    return sign * U @ change @ Vh


class Cofactors(Operation):
    """det(a) inv(a)ᵀ, also where `a` has no inverse. A derivative on Variables needs one."""

    takes_complex = True

    def forward(self, a: Array) -> Array:
        return _cofactors_by_svd(a)

    def gx(self, gy: Array, y: Array, a: Array) -> Array:
        if not isinstance(a, Variable):
            return _curvature(a, gy)
        s = np.linalg.svd(raw(a), compute_uv=False)
        raise_if_any(
            s[..., -1] <= 100 * epsilon(a) * s[..., 0],
            f"det: above {BY_MINORS} rows, a singular matrix has two derivatives only, of which "
            "the second must be in reverse mode",
        )
        inverse = mT(np.linalg.inv(a))
        return (gy * y).sum(axis=(-2, -1), keepdims=True) * inverse - y @ mT(gy) @ inverse


implements(_cofactors_by_svd)(lambda a: Cofactors()(a))


def _cofactors(a: Array) -> Array:
    n = a.shape[-1]
    if n > BY_MINORS:
        return _cofactors_by_svd(a)
    if n < 2:
        return np.ones_like(a)
    others = on_device_of(a, [[j for j in range(n) if j != i] for i in range(n)])
    minors = gather(a, ..., others[:, None, :, None], others[None, :, None, :])
    return np.linalg.det(minors) * on_device_of(
        a, (-1) ** np.add.outer(range(n), range(n)), a.dtype
    )


class Det(Operation):
    """The determinant."""

    takes_complex = True

    def forward(self, a: Array) -> Array:
        return np.linalg.det(a)

    def gx(self, gy: Array, y: Array, a: Array) -> Array:
        if type(a) is type(y) is np.ndarray and not (abs(y) < finfo(y.dtype).tiny).any():
            return (gy * y)[..., None, None] * mT(np.linalg.inv(a))
        return gy[..., None, None] * _cofactors(a)

    def jvp(self, tangents: Sequence[Array], y: Array, a: Array) -> Array:
        return (tangents[0] * _cofactors(a)).sum(axis=(-2, -1))


@implements(np.linalg.det)
def det(a: Any) -> Variable:
    """The determinant of each matrix in (..., N, N)."""
    return Det()(as_matrices("det", a, square=True))


class SlogdetResult(NamedTuple):
    """The determinant is `sign * exp(logabsdet)`. A real sign is a plain array."""

    sign: Array
    logabsdet: Variable


class Slogdet(Operation):
    """The sign of the determinant, and the logarithm of its magnitude."""

    takes_complex = True

    def forward(self, a: Array) -> tuple[Array, ...]:
        return tuple(np.linalg.slogdet(a))

    def gx(self, gy: Array, y: Array, a: Array) -> Array:
        # log det = logabsdet + i phase, and the sign is exp(i phase).
        g = gy[1] + 1j * (gy[0] * y[0]).imag if is_complex(a.dtype) else gy[1]
        return g[..., None, None] * mT(checked_inv(a))

    def jvp(self, tangents: Sequence[Array], y: Array, a: Array) -> tuple[Array, Array]:
        d = (tangents[0] * mT(checked_inv(a))).sum(axis=(-2, -1))
        return 1j * d.imag * y[0] if is_complex(a.dtype) else None, d


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> SlogdetResult:
    """The determinants of (..., N, N) as signs and logarithms, which do not overflow."""
    sign, logabsdet = Slogdet()(as_matrices("slogdet", a, square=True))
    return SlogdetResult(sign if is_complex(sign.dtype) else raw(sign), logabsdet)
