"""What the derivatives of `np.linalg` share. All of it runs on arrays and on Variables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dezero.core.operation import Operation
from dezero.core.variable import Variable, raw
from dezero.cuda import Array
from dezero.functions.arguments import below_diagonal, floating
from dezero.kernels.checks import check_range


def as_matrices(name: str, a: Any, square: bool = False) -> Any:
    """`a` as a floating Variable of at least two axes."""
    a = floating(a)
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        wanted = "(..., N, N)" if square else "(..., M, N)"
        raise np.linalg.LinAlgError(f"{name}: needs matrices {wanted}, not shape {a.shape}")
    return a


def mT(x: Array) -> Array:
    """Each matrix transposed."""
    return x.swapaxes(-1, -2)


def symmetric_part(x: Array) -> Array:
    """(x + xᵀ) / 2."""
    return (x + mT(x)) * 0.5


def lower(x: Array, diagonal: float = 1) -> Array:
    """The lower triangle, with the diagonal scaled."""
    offset = below_diagonal(x)
    return x * ((offset > 0) + diagonal * (offset == 0)).astype(x.dtype)


def diagonal_of(x: Array) -> Array:
    """(..., N, N) gives (..., N)."""
    return np.where(below_diagonal(x) == 0, x, 0).sum(axis=-1)


def largest(x: Array) -> Array:
    """The greatest magnitude in each matrix, as constants (..., 1, 1)."""
    x = abs(raw(x))
    return (x.max if x.size else x.sum)(axis=(-2, -1), keepdims=True)


def epsilon(x: Array) -> float:
    """The relative rounding error of the dtype of `x`."""
    return float(np.finfo(x.dtype).eps)


def exceeds_rounding(x: Array, scale: Array) -> Array:
    """Where `x` is more than what rounding leaves of a difference of terms like `scale`."""
    return abs(raw(x)) > epsilon(x) ** 0.5 * largest(scale)


def refuse(faults: Array, message: str) -> None:
    """Raise a ValueError if a derivative would be wrong: that is, if any of `faults` is true."""
    try:
        check_range(faults.sum(), 0, 0, f"{message}. The count of such entries")
    except ValueError:  # only a compiled call, which checks later, shows the longer wording
        raise ValueError(message) from None


class Decomposition(Operation):
    """An operation whose `vjp` gets None, not zeros, for an output that is not used."""

    def pull(
        self,
        needs: Sequence[bool],
        gys: Sequence[Any],
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        create_graph: bool,
    ) -> Sequence[Any]:
        x, *ys = (v if create_graph else raw(v) for v in (*inputs, *outputs))
        return self.vjp(needs, gys, ys, x)


def thin(name: str, Q: Array, gQ: Array, k: int) -> tuple[Array, Array]:
    """The first k columns of an orthogonal matrix, and all its gradient passed on to them.

    The other columns span what those leave, so they move with them; but how they turn among
    themselves is arbitrary, and a result that depends on it has no derivative.
    """
    if gQ is None or Q.shape[-1] == k:
        return Q[..., :k], gQ
    Q1, Q2, gQ2 = Q[..., :k], Q[..., k:], gQ[..., k:]
    turn = mT(raw(Q2)) @ raw(gQ2)
    refuse(
        exceeds_rounding(turn - mT(turn), gQ2),
        f"{name}: the columns that complete the basis are arbitrary, and have no derivative. "
        "Use the reduced factors",
    )
    return Q1, gQ[..., :k] - Q2 @ (mT(gQ2) @ Q1)


def completed(Q: Array, dQ1: Array) -> Array:
    """The tangent of all of `Q` from that of its first columns; NaN where it is arbitrary."""
    k = dQ1.shape[-1]
    if Q.shape[-1] == k:
        return dQ1
    dQ2 = -Q[..., :k] @ (mT(dQ1) @ Q[..., k:])
    return np.concatenate([dQ1, dQ2 if dQ2.shape[-1] == 1 else raw(dQ2) + np.nan], -1)
