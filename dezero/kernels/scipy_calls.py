"""Where arrays meet SciPy. Nothing here imports it."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from dezero import cuda, dtypes
from dezero.cuda import Array
from dezero.kernels.dispatch import primitive
from dezero.kernels.reduction import Shape


@primitive()
def call_scipy(
    function: Callable[..., Any], shape: Shape, dtype: Any, takes_stacks: bool, *xs: Any
) -> Array:
    """`function(*xs)` on NumPy arrays, as an array of this shape and dtype on their device.

    `takes_stacks` says that `function` broadcasts over leading axes, so that `vmap` needs no loop.
    """
    y = np.asarray(function(*map(_on_host, xs)))
    if dtypes.is_complex(y.dtype) and not dtypes.is_complex(dtype):
        raise TypeError("SciPy's result is complex, where a real one belongs: pass complex input")
    y = y.astype(dtype, copy=False).reshape(shape)
    return cuda.as_cupy(y) if any(map(cuda.is_cupy, xs)) else y


def _on_host(x: Any) -> Any:
    if not hasattr(x, "dtype"):
        return x
    x = cuda.as_numpy(x)
    return dtypes.widened(x) if dtypes.is_half(x.dtype) else x


def is_sparse(x: Any) -> bool:
    """Whether `x` is a sparse matrix or array of SciPy's."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(x)


def sparse_product_is_asking() -> bool:
    """Whether the `__array__` that calls this serves `A @ x` or `A * x` with a sparse A.

    SciPy has no hook there. It converts `x`, and leaves the product to `x.__rmatmul__` only if
    that gives a 0-d array of objects. No other caller may get such an array.
    """
    frame: Any = sys._getframe(1)
    while frame and frame.f_code.co_name == "__array__":  # that of each subclass
        frame = frame.f_back
    while frame and frame.f_globals.get("__name__", "").startswith("scipy.sparse."):
        if frame.f_code.co_name in ("__matmul__", "__mul__"):
            return True
        frame = frame.f_back
    return False
