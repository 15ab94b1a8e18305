"""Eigenvalues of symmetric or Hermitian matrices, and singular values.

Vectors turn toward each other at a rate of 1 / (the gap between their values). Where values
repeat, that leaves two kinds of result with a derivative that can be found from the factors: those
of the values alone, and those of the space that the vectors span. Others, such as V f(w) Vᴴ, need
f' for directions that no factor shows. Then reverse mode raises, and forward mode gives NaN.

A complex vector has an arbitrary phase. Reverse mode raises for a result that depends on it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.variable import Variable, raw
from dezero.cuda import Array
from dezero.dtypes import is_complex
from dezero.functions.arguments import row_minus_column
from dezero.functions.linalg.matrices import (
    Decomposition,
    Mirror,
    as_matrices,
    completed_tangent,
    diagonal_of,
    epsilon,
    exceeds_rounding,
    first_columns,
    hermitian_part,
    largest_magnitude,
    mH,
    raise_if_any,
)

REPEATED = (
    "{}: this derivative cannot be found from the factors where {}. Perturb the matrix, or use "
    "solve, cholesky, slogdet or a matrix product instead"
)


def _reciprocal(x: Array, values: Array) -> tuple[Array, Array]:
    """1 / x, and where `x` is lost in the rounding of `values`. There the reciprocal is 0."""
    lost = abs(raw(x)) <= 32 * epsilon(x) * largest_magnitude(values[..., None])
    return np.where(lost, 0, 1 / np.where(lost, 1, x)), lost


def gaps(w: Array, sign: int = -1) -> tuple[Array, Array]:
    """1 / (w[j] ± w[i]) for each pair (i, j), and the pairs i != j for which that is 1 / 0."""
    rates, lost = _reciprocal(w[..., None, :] + sign * w[..., None], w)
    return rates, lost & (row_minus_column(lost) != 0)


def in_use(g_values: Array, *g_vectors: Array) -> Array:
    """Which values (..., K, 1) have a gradient, or their vectors; all of them, if none has.

    A result that reads all factors can still send back only zeros, as log(a)[0, 1] does at a = I.
    """
    sizes: Array = sum(abs(raw(g)).sum(axis=-2) for g in g_vectors)
    if g_values is not None:
        sizes = sizes + abs(raw(g_values))
    return ((sizes != 0) | (sizes == 0).all())[..., None]


def undefined(tangent: Array, faults: Array) -> Array:
    """The tangent of vectors, with NaN in each column in which `faults` has a true entry."""
    return np.where(faults.any(axis=-2, keepdims=True), np.nan, tangent)


def _check_phases(name: str, turn: Array, scale: Array) -> None:
    """Raise if `turn`, which is Vᴴ gV, shows that a result depends on the phase of a vector."""
    if is_complex(turn.dtype):
        raise_if_any(
            exceeds_rounding(diagonal_of(raw(turn).imag)[..., None], scale),
            f"{name}: the result depends on the phase of a complex vector, which is arbitrary. "
            "Use what does not, such as abs(v) or np.outer(v, v.conj())",
        )


class EighResult(NamedTuple):
    """The eigenvalues in ascending order, and the eigenvectors as columns."""

    eigenvalues: Variable
    eigenvectors: Variable


class Eigh(Decomposition):
    """w and V with a = V diag(w) Vᴴ, for a Hermitian `a` from `Mirror`."""

    def __init__(self, triangle: Any) -> None:
        self.triangle = triangle

    def forward(self, a: Array) -> tuple[Array, ...]:
        return tuple(np.linalg.eigh(a, UPLO=self.triangle))

    def gx(self, gy: Array, y: Array, a: Array) -> Array:
        (gw, gV), (w, V) = gy, y
        scaled = 0 if gw is None else V * gw[..., None, :]
        if gV is not None:
            (rates, repeated), turn = gaps(w), mH(V) @ gV
            _check_phases("eigh", turn, gV)
            faults = exceeds_rounding(turn - mH(turn), gV) if gw is None else in_use(gw, gV)
            raise_if_any(repeated & faults, REPEATED.format("eigh", "eigenvalues repeat"))
            scaled = scaled + V @ (rates * turn)
        return scaled @ mH(V)

    def jvp(self, tangents: Sequence[Array], y: Array, a: Array) -> tuple[Array, Array]:
        w, V = y
        (rates, repeated), change = gaps(w), mH(V) @ tangents[0] @ V
        faults = repeated & exceeds_rounding(change, change)
        return diagonal_of(change), undefined(V @ (rates * change), faults)


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> EighResult:
    """Eigenvalues (..., N) and eigenvectors of Hermitian (..., N, N), read from one triangle."""
    a = Mirror(UPLO.upper() == "U")(as_matrices("eigh", a, square=True))
    return EighResult(*Eigh(UPLO)(a))


implements(np.linalg.eigvalsh)(lambda a, UPLO="L": eigh(a, UPLO).eigenvalues)


class SVDResult(NamedTuple):
    """a = U @ diag(S) @ Vh, with the singular values S in descending order."""

    U: Variable
    S: Variable
    Vh: Variable


class Svd(Decomposition):
    """U, s and Vᴴ. The rules are for tall matrices; a wide one swaps the roles of U and V."""

    def __init__(self, full_matrices: bool) -> None:
        self.full_matrices = full_matrices

    def forward(self, a: Array) -> tuple[Array, ...]:
        return tuple(np.linalg.svd(a, full_matrices=self.full_matrices))

    def gx(self, gy: Array, y: Array, a: Array) -> Array:
        (gU, gs, gVh), (U, s, Vh) = gy, y
        gV = None if gVh is None else mH(gVh)
        if a.shape[-2] < a.shape[-1]:
            return mH(self._pull_tall(gV, gs, gU, mH(Vh), s, U))
        return self._pull_tall(gU, gs, gV, U, s, mH(Vh))

    def _pull_tall(self, gU: Array, gs: Array, gV: Array, U: Array, s: Array, V: Array) -> Array:
        U, gU = first_columns("svd", U, gU, s.shape[-1])
        scaled = 0 if gs is None else U * gs[..., None, :]
        if gU is None and gV is None:
            return scaled @ mH(V)
        gU, gV = (np.zeros_like(Q) if g is None else g for g, Q in ((gU, U), (gV, V)))
        turn_U, turn_V = mH(U) @ gU, mH(V) @ gV
        spin_U, spin_V = (turn_U - mH(turn_U)) * 0.5, (turn_V - mH(turn_V)) * 0.5
        (rates, repeated), (sums, both_zero) = gaps(s), gaps(s, 1)
        used = in_use(gs, gU, gV)
        scale = abs(raw(turn_U)) + abs(raw(turn_V))
        _check_phases("svd", spin_U + spin_V, scale + largest_magnitude(gU))
        turning = exceeds_rounding(spin_U + spin_V, scale)
        faults = (repeated & (turning if gs is None else used)) | (both_zero & used)
        scaled = scaled + U @ (rates * (spin_U + spin_V) + sums * (spin_U - spin_V))
        if U.shape[-2] > U.shape[-1] or is_complex(U.dtype):  # Then a vanishing value frees u.
            inverse, zero = _reciprocal(s[..., None], s)
            faults = faults | (zero & used)
            scaled = scaled + (gU - U @ turn_U) * mH(inverse)
        raise_if_any(faults, REPEATED.format("svd", "singular values repeat or vanish"))
        return scaled @ mH(V)

    def jvp(self, tangents: Sequence[Array], y: Array, a: Array) -> tuple[Array, Array, Array]:
        U, s, Vh = y
        if a.shape[-2] < a.shape[-1]:
            dV, ds, dU = self._push_tall(mH(tangents[0]), mH(Vh), s, U)
        else:
            dU, ds, dV = self._push_tall(tangents[0], U, s, mH(Vh))
        return dU, ds, mH(dV)

    def _push_tall(self, da: Array, full: Array, s: Array, V: Array) -> tuple[Array, Array, Array]:
        U, moved = full[..., : s.shape[-1]], da @ V
        change = mH(U) @ moved
        even = hermitian_part(change)
        (rates, repeated), (sums, both_zero) = gaps(s), gaps(s, 1)
        together, apart = rates * even, sums * (change - even)
        faults = (repeated & exceeds_rounding(even, change)) | both_zero
        dU, dV = U @ (together + apart), undefined(V @ (together - apart), faults)
        if U.shape[-2] > U.shape[-1] or is_complex(U.dtype):  # Then a vanishing value frees u.
            inverse, zero = _reciprocal(s[..., None, :], s)
            dU, faults = dU + (moved - U @ change) * inverse, faults | zero
        return completed_tangent(full, undefined(dU, faults)), diagonal_of(change), dV


@implements(np.linalg.svd)
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    """U, S and Vh of (..., M, N); without `compute_uv`, only the singular values S."""
    a = as_matrices("svd", a)
    factors = SVDResult(*Svd(full_matrices and compute_uv)(Mirror()(a) if hermitian else a))
    return factors if compute_uv else factors.S


implements(np.linalg.svdvals)(lambda x, /: svd(x, compute_uv=False))
