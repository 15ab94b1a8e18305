"""The factorisations into triangles: Cholesky and QR."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.variable import Variable
from dezero.cuda import Array
from dezero.functions.linalg.matrices import (
    Decomposition,
    Mirror,
    as_matrices,
    checked_cholesky,
    checked_solve,
    completed_tangent,
    first_columns,
    lower_triangle,
    mH,
)


class Cholesky(Decomposition):
    """The lower triangle L with L Lᴴ = a, for a Hermitian `a` from `Mirror`."""

    def forward(self, a: Array) -> Array:
        return checked_cholesky(a)

    def gx(self, gL: Array, L: Array, a: Array) -> Array:
        inverse = np.linalg.inv(L)
        return mH(inverse) @ lower_triangle(mH(L) @ gL, 0.5) @ inverse

    def jvp(self, tangents: Sequence[Array], L: Array, a: Array) -> Array:
        inverse = np.linalg.inv(L)
        return L @ lower_triangle(inverse @ tangents[0] @ mH(inverse), 0.5)


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Variable:
    """L with `L @ L.conj().T = a` for positive definite (..., N, N), read from one triangle."""
    L = Cholesky()(Mirror(upper)(as_matrices("cholesky", a, square=True)))
    return mH(L) if upper else L


class QRResult(NamedTuple):
    """a = Q @ R, where Q has orthonormal columns and R is upper triangular."""

    Q: Variable
    R: Variable


class Qr(Decomposition):
    """Q and R. With k = min(M, N), the first k columns of `a` alone determine Q."""

    def __init__(self, mode: Any) -> None:
        self.mode = mode

    def forward(self, a: Array) -> tuple[Array, ...]:
        return tuple(np.linalg.qr(a, mode=self.mode))

    def gx(self, gy: Array, y: Array, a: Array) -> Array:
        k = min(a.shape[-2:])
        gQ, gR = (np.zeros_like(x) if g is None else g for g, x in zip(gy, y, strict=True))
        Q, gQ = first_columns("qr", y[0], gQ, k)
        R, gR = y[1][..., :k, :], gR[..., :k, :]
        turn = mH(Q) @ gQ
        spin = turn - gR @ mH(R)
        # Q follows the first k columns: through what leaves its span, and by turning within it.
        moved = gQ + Q @ (lower_triangle(spin - mH(spin), 0.5) - turn)
        first = mH(checked_solve(R[..., :k], mH(moved)))
        return Q @ gR + np.concatenate([first, np.zeros_like(a[..., k:])], -1)

    def jvp(self, tangents: Sequence[Array], y: Array, a: Array) -> tuple[Array, Array]:
        k, da = min(a.shape[-2:]), tangents[0]
        Q, R = y[0][..., :k], y[1][..., :k, :]
        moved = mH(checked_solve(mH(R[..., :k]), mH(da[..., :k])))
        turn = mH(Q) @ moved
        spin = lower_triangle(turn, 0.5) - mH(lower_triangle(turn, 0.5))
        dR = np.triu(mH(Q) @ da - spin @ R)
        dR = np.concatenate([dR, np.zeros_like(y[1][..., k:, :])], -2)
        return completed_tangent(y[0], moved + Q @ (spin - turn)), dR


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    """Q and R of (..., M, N), in mode "reduced" or "complete"; R alone in mode "r"."""
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"qr: the mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    Q, R = Qr("reduced" if mode == "r" else mode)(as_matrices("qr", a))
    return R if mode == "r" else QRResult(Q, R)
