"""Solves with a constant sparse matrix."""

from typing import Any

import scipy.sparse.linalg

from dezero.functions.arguments import as_float_input
from dezero.functions.special.sparse import frozen, on_columns
from dezero.kernels.scipy_calls import is_sparse
from dezero.passthrough import pass_through
from dezero.scipy.calls import extends

pass_through(globals(), scipy.sparse.linalg)


def _right_side(name: str, A: Any, b: Any) -> Any:
    b = as_float_input(b)
    if b.ndim not in (1, 2) or A.shape != (len(b), len(b)):
        raise ValueError(
            f"{name}: needs a matrix (N, N) and (N,) or (N, K), not {A.shape} and {b.shape}"
        )
    return b


@extends(scipy.sparse.linalg.spsolve)
def spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    if not is_sparse(A):
        raise TypeError("spsolve: A must be a constant sparse matrix. np.linalg.solve takes others")

    def solve(A: Any, b: Any) -> Any:
        return scipy.sparse.linalg.spsolve(A, b, permc_spec, use_umfpack)

    x = on_columns(solve, frozen(A), _right_side("spsolve", A, b))
    return x[:, 0] if x.shape[1:] == (1,) else x


class _Factors:
    """What `splu` gives, with a `solve` that takes Variables."""

    def __init__(self, lu: Any, dtype: Any, transposed: bool = False) -> None:
        self.lu, self.dtype, self.transposed = lu, dtype, transposed
        self.solve = extends(lu.solve)(self._solve)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "lu"), name)

    @property
    def T(self) -> "_Factors":
        return _Factors(self.lu, self.dtype, not self.transposed)

    def _solve(self, rhs: Any, trans: str = "N") -> Any:
        b = _right_side("splu", self, rhs)
        if trans == "H":
            return self._solve(b.conj(), "T").conj()
        return on_columns(_Factors._on_arrays, {"N": self, "T": self.T}[trans], b)

    def _on_arrays(self, b: Any) -> Any:
        return self.lu.solve(b, "T" if self.transposed else "N")


def splu(A: Any, *args: Any, **options: Any) -> Any:
    """SciPy's LU factors of a constant matrix, whose `solve` takes Variables."""
    lu = scipy.sparse.linalg.splu(A, *args, **options)
    return _Factors(lu, lu.U.dtype)


def factorized(A: Any) -> Any:
    """A function that solves `A @ x = b` with factors that are computed once."""
    return splu(A).solve
