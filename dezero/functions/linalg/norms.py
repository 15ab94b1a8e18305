"""Norms of vectors and matrices. At zero, where a norm has a kink, the gradient is 0."""

from typing import Any

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.variable import Variable, as_input
from dezero.dtypes import real_dtype, via_float32
from dezero.functions.arguments import as_float_input, keepdims_shape, reduced_axes
from dezero.functions.arrays.shape import moveaxis
from dezero.functions.elementwise.complex_parts import squared_magnitude
from dezero.functions.elementwise.selection import where
from dezero.functions.linalg.matrices import as_matrices
from dezero.functions.linalg.solving import inv
from dezero.functions.linalg.spectra import svd
from dezero.functions.reductions.statistics import Length


@implements(np.linalg.vector_norm)
def _vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Variable:
    return via_float32(lambda x: _norm_of_order(x, ord, axis, keepdims), as_float_input(x))


def _norm_of_order(x: Any, ord: Any, axis: Any, keepdims: bool) -> Variable:
    if isinstance(ord, str):
        raise ValueError(f"norm: vectors have no norm of order {ord!r}")
    if ord is None or ord == 2:
        return Length()(squared_magnitude(x).sum(axis, keepdims=keepdims))
    if ord == 0:
        count = (x != 0).sum(axis=reduced_axes(axis, x.ndim), keepdims=keepdims)
        return as_input(count.astype(real_dtype(x.dtype)))
    if ord == 1 or (ord == np.inf and not x.size):
        return abs(x).sum(axis, keepdims=keepdims)
    if abs(ord) == np.inf:
        return (abs(x).max if ord > 0 else abs(x).min)(axis, keepdims=keepdims)
    ord, zero = float(ord), x == 0
    powers = where(zero, 0 if ord > 0 else np.inf, abs(where(zero, 1, x)) ** ord)
    total = powers.sum(axis, keepdims=keepdims)
    return where(total == 0, 0, where(total == 0, 1, total) ** (1 / ord))


@implements(np.linalg.matrix_norm)
def _matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Variable:
    x = as_matrices("norm", x)
    if ord in (None, "fro", "f"):
        y = _vector_norm(x, axis=(-2, -1))
    elif ord == "nuc":
        y = _vector_norm(svd(x, compute_uv=False), axis=-1, ord=1)
    elif ord in (2, -2):
        y = _vector_norm(svd(x, compute_uv=False), axis=-1, ord=ord * np.inf)
    elif ord in (1, -1, np.inf, -np.inf):
        y = _vector_norm(abs(x).sum(-2 if abs(ord) == 1 else -1), axis=-1, ord=ord * np.inf)
    else:
        raise ValueError(f"norm: matrices have no norm of order {ord!r}")
    return y[..., None, None] if keepdims else y


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Variable:
    """The vector norm over one axis, or the matrix norm over two, as `np.linalg.norm`."""
    x = as_input(x)
    axes = reduced_axes(axis, x.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        return _vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError(f"norm: needs one axis or two, not the axes {axes} of {x.shape}")
    y = _matrix_norm(moveaxis(x, axes, (-2, -1)), ord=ord)
    return y.reshape(keepdims_shape(x.shape, axes)) if keepdims else y


@implements(np.linalg.cond)
def _cond(x: Any, p: Any = None) -> Variable:
    if p not in (None, 2, -2):
        return _matrix_norm(x, ord=p) * _matrix_norm(inv(x), ord=p)
    s = svd(x, compute_uv=False)
    return s.min(-1) / s.max(-1) if p == -2 else s.max(-1) / s.min(-1)
