"""What the derivatives of `np.linalg` share. All of it runs on arrays and on Variables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dezero.core.backward import BackwardPass
from dezero.core.operation import Operation, operands
from dezero.core.variable import as_input, raw
from dezero.cuda import Array, with_linalg_errors
from dezero.dtypes import conjugated, finfo, is_complex, widened
from dezero.functions.arguments import row_minus_column
from dezero.kernels.checks import check_range
from dezero.trees import replace_contents

MAX_ASYMMETRY = 1e-4
"""Elements that differ by less from their mirror images, relatively, are meant to be equal."""

checked_cholesky = with_linalg_errors(np.linalg.cholesky)
checked_inv = with_linalg_errors(np.linalg.inv)
checked_solve = with_linalg_errors(np.linalg.solve)


def as_matrices(name: str, a: Any, square: bool = False) -> Any:
    """`a` as a floating Variable of at least two axes. LAPACK needs float32 at least."""
    a = widened(as_input(a))
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        wanted = "(..., N, N)" if square else "(..., M, N)"
        raise np.linalg.LinAlgError(f"{name}: needs matrices {wanted}, not shape {a.shape}")
    return a


def mT(x: Array) -> Array:
    """Each matrix transposed."""
    return x.swapaxes(-1, -2)


def mH(x: Array) -> Array:
    """Each matrix transposed and conjugated."""
    return conjugated(mT(x))


def hermitian_part(x: Array) -> Array:
    """(x + xᴴ) / 2, which for real numbers is the symmetric part."""
    return (x + mH(x)) * 0.5


def lower_triangle(x: Array, diagonal: float = 1) -> Array:
    """The lower triangle, with the diagonal scaled."""
    offset = row_minus_column(x)
    return x * ((offset > 0) + diagonal * (offset == 0)).astype(x.dtype)


def diagonal_of(x: Array) -> Array:
    """(..., N, N) gives (..., N)."""
    return np.where(row_minus_column(x) == 0, x, 0).sum(axis=-1)


def largest_magnitude(x: Array) -> Array:
    """The greatest magnitude in each matrix, as constants (..., 1, 1)."""
    x = abs(raw(x))
    return (x.max if x.size else x.sum)(axis=(-2, -1), keepdims=True)


def epsilon(x: Array) -> float:
    """The relative rounding error of the dtype of `x`."""
    return float(finfo(x.dtype).eps)


def exceeds_rounding(x: Array, scale: Array) -> Array:
    """Where `x` is more than what rounding leaves of a difference of terms like `scale`."""
    return abs(raw(x)) > epsilon(x) ** 0.5 * largest_magnitude(scale)


def raise_if_any(faults: Array, message: str) -> None:
    """Raise a ValueError if a derivative would be wrong: that is, if any of `faults` is true."""
    try:
        check_range(faults.sum(), 0, 0, f"{message}. The count of such entries")
    except ValueError:  # only a compiled call, which checks later, shows the longer wording
        raise ValueError(message) from None


class Mirror(Operation):
    """The Hermitian matrix that LAPACK takes `a` for when it reads only one triangle.

    If `a` is Hermitian already it is taken to stay so, and both triangles share the gradient.
    Otherwise all of it goes to the triangle that is read.
    """

    takes_complex = True

    def __init__(self, upper: bool = False) -> None:
        self.sign = -1 if upper else 1

    def forward(self, a: Array) -> Array:
        side = self.sign * row_minus_column(a)
        y = np.where(side > 0, a, mH(a))
        return np.where(side == 0, a.real, y) if is_complex(a.dtype) else y

    def gx(self, gy: Array, y: Array, a: Array) -> Array:
        return hermitian_part(gy) * self._shares(raw(y), raw(a))

    def jvp(self, tangents: Sequence[Array], y: Array, a: Array) -> Array:
        return hermitian_part(tangents[0] * self._shares(raw(y), raw(a)))

    def _shares(self, y: Array, a: Array) -> Array:
        rounding = MAX_ASYMMETRY * abs(y) + epsilon(a) ** 0.75 * largest_magnitude(y)
        is_hermitian = (abs(a - y) <= rounding).all(axis=(-2, -1), keepdims=True)
        one_sided = 1 + self.sign * np.sign(row_minus_column(a))
        return np.where(is_hermitian, 1, one_sided.astype(rounding.dtype))


class Decomposition(Operation):
    """An operation on one matrix. Its `gx` gets None, not zeros, for an output that is not used.

    It is not holomorphic, so `gx` is written as textbooks have it: with conjugate transposes, and
    for gradients that are not conjugated. Conjugating all that it reads makes up for that.
    """

    takes_complex = True

    def pull(self, backward: BackwardPass, needs: Any, gys: Any, xs: Any, ys: Any) -> Sequence[Any]:
        nodes = (*xs, *ys)
        x, *results = operands(nodes) if backward.create_graph else [node.data for node in nodes]
        if len(ys) == 1:
            return self.vjp(needs, gys[0], results[0], x)
        return self.vjp(needs, gys, results, x)

    def vjp(self, needs: Sequence[bool], gy: Any, y: Any, a: Array) -> Sequence[Any]:
        return super().vjp(needs, gy, replace_contents(y, conjugated), conjugated(a))


def first_columns(name: str, Q: Array, gQ: Array, k: int) -> tuple[Array, Array]:
    """The first k columns of a unitary matrix, and all its gradient passed on to them.

    The other columns span what those leave, so they move with them; but how they turn among
    themselves is arbitrary, and a result that depends on it has no derivative.
    """
    if gQ is None or Q.shape[-1] == k:
        return Q[..., :k], gQ
    Q1, Q2, gQ2 = Q[..., :k], Q[..., k:], gQ[..., k:]
    turn = mH(raw(Q2)) @ raw(gQ2)
    raise_if_any(
        exceeds_rounding(turn - mH(turn), gQ2),
        f"{name}: the columns that complete the basis are arbitrary, and have no derivative. "
        "Use the reduced factors",
    )
    return Q1, gQ[..., :k] - Q2 @ (mH(gQ2) @ Q1)


def completed_tangent(Q: Array, dQ1: Array) -> Array:
    """The tangent of all of `Q` from that of its first columns; NaN where it is arbitrary."""
    k = dQ1.shape[-1]
    if Q.shape[-1] == k:
        return dQ1
    dQ2 = -Q[..., :k] @ (mH(dQ1) @ Q[..., k:])
    return np.concatenate([dQ1, dQ2 if dQ2.shape[-1] == 1 else raw(dQ2) + np.nan], -1)
