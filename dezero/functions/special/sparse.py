"""Operators between a Variable and a constant `scipy.sparse` matrix."""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from dezero import dtypes
from dezero.core.dispatch import implements
from dezero.core.operation import LinearMap
from dezero.cuda import Array
from dezero.functions.special.scipy_ufuncs import apply
from dezero.kernels.scipy_calls import call_scipy, is_sparse


class SparseMap(LinearMap):
    """`function(A, v)`, a product or a solve, for each vector v in the last axis of x."""

    def __init__(self, function: Callable[[Any, Array], Array], A: Any) -> None:
        self.function, self.A = function, A

    def forward(self, x: Array) -> Array:
        function, A = self.function, self.A

        def on_rows(x: Array) -> Array:
            return function(A, x.reshape(math.prod(x.shape[:-1]), x.shape[-1]).T).T

        dtype = np.result_type(x.dtype, A.dtype if dtypes.is_differentiable(A.dtype) else 1.0)
        return call_scipy(on_rows, (*x.shape[:-1], A.shape[0]), dtype, True, x)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return apply(SparseMap(self.function, self.A.T), gy)


_copies: WeakValueDictionary[int, Any] = WeakValueDictionary()


def frozen(A: Any) -> Any:
    """A copy in compressed form, as a program may refill `A` before the backward pass.

    A loop that multiplies by one matrix shares one copy.
    """
    rows, copy = A if A.format in ("csr", "csc") else A.tocsr(), _copies.get(id(A))
    if copy is None or not _is_same(copy, rows):
        copy = _copies[id(A)] = rows.copy()
    return copy


def _is_same(A: Any, B: Any) -> bool:
    parts = [(A.data, B.data), (A.indices, B.indices), (A.indptr, B.indptr)]
    alike = (A.format, A.shape, A.dtype) == (B.format, B.shape, B.dtype)
    return alike and all(np.array_equal(*pair) for pair in parts)


def on_columns(function: Callable[[Any, Array], Array], A: Any, x: Any) -> Any:
    """`function(A, x)` for a vector (N,) or for matrices (..., N, K)."""
    if x.ndim == 1:
        return apply(SparseMap(function, A), x)
    return apply(SparseMap(function, A), x.swapaxes(-1, -2)).swapaxes(-1, -2)


def product(a: Any, b: Any) -> Any:
    """`a @ b`, where one of them is sparse."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"matmul: {a.shape} and {b.shape} do not align")
    if (a if is_sparse(a) else b).ndim != 2:
        return a.toarray() @ b if is_sparse(a) else a @ b.toarray()
    if is_sparse(a):
        return on_columns(operator.matmul, frozen(a), b)
    return apply(SparseMap(operator.matmul, frozen(b).T), a)


@implements(is_sparse)
def _operator(ufunc: Any, a: Any, b: Any) -> Any:
    A, x = (a, b) if is_sparse(a) else (b, a)
    star_is_product = x.ndim and sys.modules["scipy.sparse"].isspmatrix(A)
    if ufunc is np.matmul or (ufunc is np.multiply and star_is_product):
        return product(a, b)
    if ufunc in (np.add, np.subtract) and x.ndim:  # dense, as in SciPy
        return ufunc(a.toarray(), b) if A is a else ufunc(a, b.toarray())
    if ufunc is np.multiply and not x._carries_derivative():
        return A * x.values()
    raise TypeError(
        f"{ufunc.__name__}: a sparse matrix cannot hold derivatives. Write k * (A @ x) for "
        "(k * A) @ x, or use A.toarray()"
    )
