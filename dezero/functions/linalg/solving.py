"""Linear systems, inverses and least squares."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dezero import cuda
from dezero.core.dispatch import implements
from dezero.core.operation import Operation
from dezero.core.variable import Variable, as_input, raw
from dezero.cuda import Array
from dezero.dtypes import accumulator
from dezero.functions.arguments import as_inputs, row_minus_column
from dezero.functions.elementwise.complex_parts import squared_magnitude
from dezero.functions.elementwise.selection import where
from dezero.functions.linalg.matrices import (
    Decomposition,
    Mirror,
    as_matrices,
    checked_inv,
    checked_solve,
    epsilon,
    mH,
    mT,
    raise_if_any,
)
from dezero.kernels.reduction import broadcast_stacks


class Solve(Operation):
    """y with a @ y = b, for matrices b. Both have the same leading axes, as CuPy demands."""

    takes_complex = True

    def forward(self, a: Array, b: Array) -> Array:
        return checked_solve(a, b)

    def vjp(self, needs: Sequence[bool], gy: Array, y: Array, a: Array, b: Array) -> Any:
        gb = np.linalg.solve(mT(a), gy)
        return -gb @ mT(y) if needs[0] else None, gb

    def jvp(self, tangents: Sequence[Array], y: Array, a: Array, b: Array) -> Array:
        ta, tb = tangents
        return Solve()(a, tb if ta is None else -ta @ y if tb is None else tb - ta @ y)


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Variable:
    """y with `a @ y = b`, for `a` (..., N, N) and `b` (N,) or (..., N, K)."""
    a, b = as_inputs(a, b)
    a = as_matrices("solve", a, square=True)
    if not b.ndim or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        raise ValueError(f"solve: for a {a.shape}, b must be (N,) or (..., N, K), not {b.shape}")
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    return Solve()(*broadcast_stacks(a, b.astype(accumulator(b.dtype), copy=False)))


class Inv(Operation):
    """The inverse."""

    takes_complex = True

    def forward(self, a: Array) -> Array:
        return checked_inv(a)

    def gx(self, gy: Array, y: Array, a: Array) -> Array:
        return -mT(y) @ gy @ mT(y)

    def jvp(self, tangents: Sequence[Array], y: Array, a: Array) -> Array:
        return -y @ tangents[0] @ y


@implements(np.linalg.inv)
def inv(a: Any) -> Variable:
    """The inverse of each matrix in (..., N, N)."""
    return Inv()(as_matrices("inv", a, square=True))


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: int) -> Variable:
    """Each matrix in (..., N, N) to an integer power, by repeated squaring."""
    a, n = as_input(a), operator.index(n)
    as_matrices("matrix_power", a, square=True)  # only the check: integers stay integers
    if n == 0:
        return where(False, a, (row_minus_column(a) == 0).astype(a.dtype))  # with gradient 0
    y = a = inv(a) if n < 0 else a
    for digit in f"{abs(n):b}"[1:]:
        y = y @ y @ a if digit == "1" else y @ y
    return y


class Pinv(Decomposition):
    """The pseudo-inverse. Its derivative is that among matrices of the same rank."""

    def __init__(self, rcond: float) -> None:
        self.rcond = rcond

    def forward(self, a: Array) -> Array:
        return np.linalg.pinv(a, self.rcond)

    def gx(self, gy: Array, y: Array, a: Array) -> Array:
        noise = 32 * max(a.shape[-2:]) * epsilon(a)
        if self.rcond > noise:
            s = np.linalg.svd(raw(a), compute_uv=False)
            raise_if_any(
                (s > noise * s[..., :1]) & (s <= self.rcond * s[..., :1]),
                "pinv: rcond cuts off singular values that are not zero, which the derivative "
                "does not allow for. Lower it, or truncate the factors of np.linalg.svd yourself",
            )
        if a.shape[-2] < a.shape[-1]:
            return mH(self._tall(mH(gy), mH(y), mH(a)))
        return self._tall(gy, y, a)

    def _tall(self, gy: Array, y: Array, a: Array) -> Array:
        """-yᴴ gy yᴴ + (I - a y) gyᴴ y yᴴ + yᴴ y gyᴴ (I - y a), with no (M, M) product."""
        gy_yH, left = gy @ mH(y), mH(gy) @ (y @ mH(y))
        return left - a @ (y @ left) + mH(y) @ (mH(gy_yH) - mH(gy_yH) @ (y @ a) - gy_yH)


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ...) -> Variable:
    """The pseudo-inverse (..., N, M) of (..., M, N), differentiated at constant rank."""
    a = as_matrices("pinv", a)
    if rtol is not ...:
        if rcond is not None:
            raise ValueError("pinv: give rcond or rtol, not both")
        rcond = max(a.shape[-2:]) * epsilon(a) if rtol is None else rtol
    rcond = 1e-15 if rcond is None else rcond
    return Pinv(float(rcond))(Mirror()(a) if hermitian else a)


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: float | None = None) -> tuple[Variable, Variable, Array, Variable]:
    """The shortest x that minimises |a @ x - b|, for `a` (M, N) and `b` (M,) or (M, K).

    Returns x, the squared residuals, the rank and the singular values, as NumPy does. Under
    `vmap` and `compile`, where a shape cannot depend on the rank, M > N always gives residuals.
    """
    a, b = as_inputs(a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError(f"lstsq: a {a.shape} and b {b.shape} are not (M, N) and (M, K)")
    a, (m, n) = as_matrices("lstsq", a), a.shape
    if rcond is None or rcond < 0:
        rcond = epsilon(a) * (max(m, n) if rcond is None else 1)
    x, s = pinv(a, rcond) @ b, np.linalg.svd(a, compute_uv=False)
    rank = (raw(s) > rcond * raw(s)[:1]).sum()
    known = isinstance(rank, np.integer) or cuda.is_cupy(rank)
    residuals = squared_magnitude(a @ x - b).sum(0).reshape(-1)
    return x, residuals[:0] if m <= n or (known and rank < n) else residuals, rank, s  # type: ignore[return-value]


@implements(np.linalg.tensorinv)
def _tensorinv(a: Any, ind: int = 2) -> Variable:
    return inv(a.reshape(math.prod(a.shape[:ind]), -1)).reshape(a.shape[ind:] + a.shape[:ind])


@implements(np.linalg.tensorsolve)
def _tensorsolve(a: Any, b: Any, axes: Any = None) -> Variable:
    a, b = as_inputs(a, b)
    axes = normalize_axis_tuple(() if axes is None else axes, a.ndim)
    a = np.moveaxis(a, axes, range(-len(axes), 0))
    return solve(a.reshape(b.size, -1), b.reshape(-1)).reshape(a.shape[b.ndim :])
