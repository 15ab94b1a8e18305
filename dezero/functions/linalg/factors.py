"""The factorisations into triangles: Cholesky and QR."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.operation import Operation
from dezero.core.variable import Variable
from dezero.cuda import Array
from dezero.functions.linalg.matrices import (
    as_matrices,
    completed,
    lower,
    mT,
    symmetric_part,
    thin,
)


class Cholesky(Operation):
    """The lower triangle L with L Lᵀ = a, as a function of symmetric matrices."""

    def forward(self, a: Array) -> Array:
        return np.linalg.cholesky(a)

    def gx(self, gL: Array, L: Array, a: Array) -> Array:
        inverse = np.linalg.inv(L)
        return symmetric_part(mT(inverse) @ lower(mT(L) @ gL, 0.5) @ inverse)

    def jvp(self, tangents: Sequence[Array], L: Array, a: Array) -> Array:
        inverse = np.linalg.inv(L)
        return L @ lower(inverse @ symmetric_part(tangents[0]) @ mT(inverse), 0.5)


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Variable:
    """L with `L @ L.T = a` for positive definite (..., N, N). The gradient is symmetric."""
    a = as_matrices("cholesky", a, square=True)
    return mT(Cholesky()(mT(a))) if upper else Cholesky()(a)


class QRResult(NamedTuple):
    """a = Q @ R, where Q has orthonormal columns and R is upper triangular."""

    Q: Variable
    R: Variable


class Qr(Operation):
    """Q and R. With k = min(M, N), the first k columns of `a` alone determine Q."""

    def __init__(self, mode: Any) -> None:
        self.mode = mode

    def forward(self, a: Array) -> tuple[Array, ...]:
        return tuple(np.linalg.qr(a, mode=self.mode))

    def gx(self, gy: Array, y: Array, a: Array) -> Array:
        k = min(a.shape[-2:])
        Q, gQ = thin("qr", y[0], gy[0], k)
        R, gR = y[1][..., :k, :], gy[1][..., :k, :]
        turn = mT(Q) @ gQ
        spin = turn - gR @ mT(R)
        # Q follows the first k columns: through what leaves its span, and by turning within it.
        moved = gQ + Q @ (lower(spin - mT(spin), 0) - turn)
        first = mT(np.linalg.solve(R[..., :k], mT(moved)))
        return Q @ gR + np.concatenate([first, np.zeros_like(a[..., k:])], -1)

    def jvp(self, tangents: Sequence[Array], y: Array, a: Array) -> tuple[Array, Array]:
        k, da = min(a.shape[-2:]), tangents[0]
        Q, R = y[0][..., :k], y[1][..., :k, :]
        moved = mT(np.linalg.solve(mT(R[..., :k]), mT(da[..., :k])))
        turn = mT(Q) @ moved
        spin = lower(turn, 0) - mT(lower(turn, 0))
        dR = np.triu(mT(Q) @ da - spin @ R)
        dR = np.concatenate([dR, np.zeros_like(y[1][..., k:, :])], -2)
        return completed(y[0], moved + Q @ (spin - turn)), dR


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    """Q and R of (..., M, N), in mode "reduced" or "complete"; R alone in mode "r"."""
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"qr: the mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    Q, R = Qr("reduced" if mode == "r" else mode)(as_matrices("qr", a))
    return R if mode == "r" else QRResult(Q, R)
