"""`scipy.linalg`: structured solves, and functions of matrices."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from dezero import dtypes
from dezero.core.operation import Operation
from dezero.cuda import Array
from dezero.functions.arguments import as_float_input, as_inputs, row_minus_column
from dezero.functions.linalg.factors import Cholesky
from dezero.functions.linalg.matrices import Mirror, as_matrices, largest_magnitude, mH, mT
from dezero.functions.special.scipy_ufuncs import apply
from dezero.kernels.scipy_calls import call_scipy
from dezero.passthrough import pass_through
from dezero.scipy.calls import extends, with_scipys_value

pass_through(globals(), scipy.linalg)


class System(NamedTuple):
    """A linear map M that depends on some matrices.

    Attributes:
        solve: `solve(*matrices, b)` is y with M y = b, on NumPy arrays.
        solve_transposed: Likewise with the transpose of M.
        outer: `outer(u, v)` is the gradient of sum(u * M v) by each of the matrices.
    """

    solve: Callable[..., Array]
    solve_transposed: Callable[..., Array]
    outer: Callable[[Array, Array], Sequence[Array]]

    @property
    def T(self) -> "System":
        return System(self.solve_transposed, self.solve, lambda u, v: self.outer(v, u))


class SolveSystem(Operation):
    """y with M y = b. The inputs are the matrices that M depends on, and then b (..., N, K)."""

    takes_complex = True

    def __init__(self, system: System) -> None:
        self.system = system

    def forward(self, *xs: Array) -> Array:
        shape = np.broadcast_shapes(*[x.shape[:-2] for x in xs]) + xs[-1].shape[-2:]
        return call_scipy(self.system.solve, shape, np.result_type(*xs), False, *xs)

    def vjp(self, needs: Sequence[bool], gy: Array, y: Array, *xs: Array, **unused: Any) -> Any:
        gb = apply(SolveSystem(self.system.T), *xs[:-1], gy)
        return *(self.system.outer(-gb, y) if any(needs[:-1]) else [None] * len(xs[:-1])), gb


def _solved(name: str, system: System, a: Any, b: Any) -> Any:
    a, b = map(dtypes.widened, as_inputs(a, b))
    if a.ndim < 2 or not b.ndim or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        raise ValueError(f"{name}: for a {a.shape}, b must be (N,) or (..., N, K), not {b.shape}")
    if b.ndim == 1:
        return SolveSystem(system)(a, b[:, None])[..., 0]
    return SolveSystem(system)(a, b)


def _dense(solve: Callable[..., Array]) -> System:
    return System(solve, lambda a, b: solve(mT(a), b), lambda u, v: [u @ mT(v)])


def _as_read(a: Any, assume_a: str | None, lower: bool) -> Any:
    """The matrix that SciPy takes `a` for."""
    offset = row_minus_column(a)
    if assume_a in ("sym", "symmetric") and dtypes.is_complex(a.dtype):
        return np.where((offset > 0) == lower, a, mT(a))
    if assume_a in ("sym", "symmetric", "her", "hermitian", "pos", "positive definite"):
        return Mirror(not lower)(a)
    if assume_a in (None, "gen", "general", "banded"):
        return a
    kept = {
        "diagonal": offset == 0,
        "tridiagonal": abs(offset) <= 1,
        "lower triangular": offset >= 0,
        "upper triangular": offset <= 0,
    }
    if assume_a not in kept:
        raise ValueError(f"assume_a: {assume_a!r} is no known structure of a matrix")
    return np.where(kept[assume_a], a, 0)


@extends(scipy.linalg.solve)
def solve(
    a: Any, b: Any, lower: bool = False, overwrite_a: bool = False, overwrite_b: bool = False,
    check_finite: bool = True, assume_a: str | None = None, transposed: bool = False,
) -> Any:  # fmt: skip
    a = _as_read(as_matrices("solve", a, square=True), assume_a, lower)
    system = _dense(partial(scipy.linalg.solve, check_finite=False))._replace(
        solve=partial(scipy.linalg.solve, lower=lower, check_finite=check_finite, assume_a=assume_a)
    )
    return _solved("solve", system.T if transposed else system, a, b)


@extends(scipy.linalg.inv)
def inv(
    a: Any, overwrite_a: bool = False, check_finite: bool = True, *,
    assume_a: str | None = None, lower: bool = False,
) -> Any:  # fmt: skip
    a = _as_read(as_matrices("inv", a, square=True), assume_a, lower)
    return with_scipys_value(
        np.linalg.inv(a), partial(scipy.linalg.inv, check_finite=check_finite), a
    )


@extends(scipy.linalg.det)
def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    a = as_matrices("det", a, square=True)
    return with_scipys_value(
        np.linalg.det(a), partial(scipy.linalg.det, check_finite=check_finite), a
    )


@extends(scipy.linalg.solve_triangular)
def solve_triangular(
    a: Any, b: Any, trans: Any = 0, lower: bool = False, unit_diagonal: bool = False,
    overwrite_b: bool = False, check_finite: bool = True,
) -> Any:  # fmt: skip
    if trans not in (0, "N", 1, "T", 2, "C"):
        raise ValueError(f"solve_triangular: trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")

    def outer(u: Array, v: Array) -> list[Array]:
        full = u @ mT(v)
        return [np.where(row_minus_column(full) * (1 if lower else -1) >= unit_diagonal, full, 0)]

    a = as_matrices("solve_triangular", a, square=True)
    run = partial(scipy.linalg.solve_triangular, lower=lower, unit_diagonal=unit_diagonal)
    system = System(
        partial(run, check_finite=check_finite), partial(run, trans=1, check_finite=False), outer
    )
    a = dtypes.conjugated(a) if trans in (2, "C") else a
    return _solved("solve_triangular", system if trans in (0, "N") else system.T, a, b)


class SciPyCholesky(Cholesky):
    """NumPy's derivative, with SciPy's value."""

    def __init__(self, check_finite: bool) -> None:
        self.function = partial(scipy.linalg.cholesky, lower=True, check_finite=check_finite)

    def forward(self, a: Array) -> Array:
        return call_scipy(self.function, a.shape, a.dtype, False, a)


@extends(scipy.linalg.cholesky)
def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    L = SciPyCholesky(check_finite)(Mirror(not lower)(as_matrices("cholesky", a, square=True)))
    return L if lower else mH(L)


@extends(scipy.linalg.cho_factor)
def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    return cholesky(a, lower, check_finite=check_finite), lower


@extends(scipy.linalg.cho_solve)
def cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    (c, b), lower = as_inputs(c_and_lower[0], b), bool(np.all(c_and_lower[1]))
    y = b[:, None] if b.ndim == 1 else b
    for trans in "NC" if lower else "CN":
        y = solve_triangular(c, y, trans, lower, check_finite=check_finite)
    return y[..., 0] if b.ndim == 1 else y


def _shifted(x: Array, k: int) -> Array:
    """`x[..., j + k, :]` in row j, and zeros where there is none."""
    zeros = np.zeros_like(x[..., : abs(k), :])
    return np.concatenate([x[..., k:, :], zeros] if k >= 0 else [zeros, x[..., :k, :]], -2)


def _other_side(ab: Array, lower: int, upper: int) -> Array:
    """The bands of the transposed matrix."""
    offsets = range(lower, -upper - 1, -1)
    return np.stack([_shifted(ab[..., upper + k, :, None], -k)[..., 0] for k in offsets], -2)


@extends(scipy.linalg.solve_banded)
def solve_banded(
    l_and_u: Any, ab: Any, b: Any, overwrite_ab: bool = False, overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:  # fmt: skip
    lower, upper = l_and_u

    def transposed(ab: Array, b: Array) -> Array:
        bands = _other_side(ab, lower, upper)
        return scipy.linalg.solve_banded((upper, lower), bands, b, check_finite=False)

    def outer(u: Array, v: Array) -> list[Array]:  # ab[upper + k, j] is a[j + k, j]
        return [np.stack([(_shifted(u, k) * v).sum(-1) for k in range(-upper, lower + 1)], -2)]

    run = partial(scipy.linalg.solve_banded, (lower, upper), check_finite=check_finite)
    return _solved("solve_banded", System(run, transposed, outer), ab, b)


@extends(scipy.linalg.solveh_banded)
def solveh_banded(
    ab: Any, b: Any, overwrite_ab: bool = False, overwrite_b: bool = False, lower: bool = False,
    check_finite: bool = True,
) -> Any:  # fmt: skip
    ab, b = as_inputs(as_matrices("solveh_banded", ab), b)
    m = ab.shape[-2] - 1
    other = dtypes.conjugated(_other_side(ab, *((m, 0) if lower else (0, m))))
    above, below = (other, ab) if lower else (ab, other)
    bands = np.concatenate([above[..., :m, :], below[..., :1, :].real, below[..., 1:, :]], -2)
    value = partial(scipy.linalg.solveh_banded, lower=lower, check_finite=check_finite)
    return with_scipys_value(solve_banded((m, m), bands, b, check_finite=False), value, ab, b)


def _sylvester(a: Array, b: Array, q: Array) -> Array:
    # With real and complex matrices mixed, SciPy would take a real Schur form for a triangle.
    return scipy.linalg.solve_sylvester(*[x.astype(np.result_type(a, b, q)) for x in (a, b, q)])


_SYLVESTER = System(
    _sylvester, lambda a, b, q: _sylvester(mT(a), mT(b), q), lambda u, v: [u @ mT(v), mT(v) @ u]
)


@extends(scipy.linalg.solve_sylvester)
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    a, b = (as_matrices("solve_sylvester", x, square=True) for x in (a, b))
    return SolveSystem(_SYLVESTER)(a, b, as_matrices("solve_sylvester", q))


@extends(scipy.linalg.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    return solve_sylvester(a := as_float_input(a), mH(a), q)


class MatrixFunction(Operation):
    """A function with a power series. The transpose of its derivative is that at the transpose."""

    takes_complex = True

    def derivative(self, direction: Array, y: Array, a: Array) -> Array:
        raise NotImplementedError

    def gx(self, gy: Array, y: Array, a: Array) -> Array:
        return self.derivative(gy, mT(y), mT(a))

    def jvp(self, tangents: Sequence[Array], y: Array, *xs: Array, **unused: Any) -> Array:
        return self.derivative(tangents[0], y, *xs)


class Expm(MatrixFunction):
    """The exponential. That of [[a, e], [0, a]] has the derivative along e in its corner."""

    def forward(self, a: Array) -> Array:
        return call_scipy(scipy.linalg.expm, a.shape, a.dtype, True, a)

    def derivative(self, direction: Array, y: Array, a: Array) -> Array:
        scale = np.maximum(largest_magnitude(direction), 1)  # a large e would cost accuracy
        rows = [np.concatenate(row, -1) for row in ([a, direction / scale], [np.zeros_like(a), a])]
        n = a.shape[-1]
        return apply(Expm(), np.concatenate(rows, -2))[..., :n, n:] * scale


@extends(scipy.linalg.expm)
def expm(A: Any) -> Any:
    return Expm()(as_matrices("expm", A, square=True))


class Sqrtm(MatrixFunction):
    """The principal square root. From y y = a follows y dy + dy y = da."""

    def forward(self, a: Array) -> Array:
        if type(a) is np.ndarray:  # the root of a real matrix may be complex
            return scipy.linalg.sqrtm(a)
        return call_scipy(scipy.linalg.sqrtm, a.shape, a.dtype, False, a)

    def derivative(self, direction: Array, y: Array, a: Array) -> Array:
        return apply(SolveSystem(_SYLVESTER), y, y, direction)


@extends(scipy.linalg.sqrtm)
def sqrtm(A: Any) -> Any:
    return Sqrtm()(as_matrices("sqrtm", A, square=True))
