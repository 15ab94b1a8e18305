"""Eigenvalues and eigenvectors of matrices that need not be symmetric.

LAPACK scales each vector to length 1 and makes its largest element real. The rules keep to both,
so they give the derivatives of the very vectors that NumPy returns.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.variable import Variable, raw
from dezero.cuda import Array
from dezero.dtypes import conjugated, is_complex
from dezero.functions.arguments import arange_for
from dezero.functions.linalg.matrices import (
    Decomposition,
    as_matrices,
    checked_inv,
    diagonal_of,
    epsilon,
    exceeds_rounding,
    largest_magnitude,
    mH,
    raise_if_any,
)
from dezero.functions.linalg.spectra import REPEATED, gaps, in_use, undefined


class EigResult(NamedTuple):
    """The eigenvalues in no fixed order, and the eigenvectors as columns."""

    eigenvalues: Variable
    eigenvectors: Variable


class Eig(Decomposition):
    """w and V with a = V diag(w) V⁻¹."""

    def forward(self, a: Array) -> tuple[Array, ...]:
        return tuple(np.linalg.eig(a))

    def gx(self, gy: Array, y: Array, a: Array) -> Array:
        (gw, gV), (w, V) = gy, y
        inverse, faults = _inverse(V)
        scaled = 0 if gw is None else mH(inverse) * gw[..., None, :]
        if gV is not None:
            along = (conjugated(V) * gV).sum(axis=-2, keepdims=True)
            free = gV - V * along.real  # without what the length and the phase would undo
            if is_complex(V.dtype):
                free = free - 1j * conjugated(_phase_weights(V)) * along.imag
            (rates, repeated), turn = gaps(w), mH(V) @ free
            mixed = exceeds_rounding(turn, gV) if gw is None else in_use(gw, gV)
            faults = faults | (repeated & mixed)
            scaled = scaled + mH(inverse) @ (conjugated(rates) * turn)
        raise_if_any(faults, REPEATED.format("eig", "eigenvalues repeat"))
        return scaled @ mH(V)

    def jvp(self, tangents: Sequence[Array], y: Array, a: Array) -> tuple[Array, Array]:
        w, V = y
        (inverse, defective), (rates, repeated) = _inverse(V), gaps(w)
        change = np.where(defective, np.nan, inverse @ tangents[0] @ V)
        free = V @ (rates * change)
        along = (conjugated(V) * free).sum(axis=-2, keepdims=True).real
        if is_complex(V.dtype):
            along = along + 1j * (_phase_weights(V) * free).sum(axis=-2, keepdims=True).imag
        faults = repeated & exceeds_rounding(change, change)
        return diagonal_of(change), undefined(free - V * along, faults)


def _inverse(V: Array) -> tuple[Array, Array]:
    """V⁻¹, and which matrices (..., 1, 1) are defective: their vectors are all but parallel."""
    inverse = checked_inv(V)
    return inverse, ~(largest_magnitude(inverse) < epsilon(V) ** -0.75)


def _phase_weights(V: Array) -> Array:
    """In each column, the reciprocal of the element that LAPACK has made real; elsewhere 0."""
    values = raw(V)
    if not values.size:
        return values
    rows = (abs(values) + (values.imag == 0)).argmax(axis=-2, keepdims=True)
    is_real = arange_for(values, V.shape[-1])[:, None] == rows
    return np.where(is_real, 1 / np.where(is_real, V, 1), 0)


@implements(np.linalg.eig)
def eig(a: Any) -> EigResult:
    """Eigenvalues (..., N) and right eigenvectors of (..., N, N), which may be complex."""
    return EigResult(*Eig()(as_matrices("eig", a, square=True)))


implements(np.linalg.eigvals)(lambda a: eig(a).eigenvalues)
