"""Picks NumPy or CuPy for each array, and moves arrays between the two.

`gpu_enable` (is there a usable GPU?) and `cupy` (the module, or None) are worked out when first
read, so that importing dezero does not import CuPy.
"""

import importlib
import sys
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

T = TypeVar("T")

Array: TypeAlias = Any
"""A NumPy array, a CuPy array, or a stand-in for one."""

gpu_enable: bool
cupy: Any

check_labels = True
"""Whether labels and ids on a GPU are checked for their range, which makes the host wait."""


def __getattr__(name: str) -> Any:
    if name not in ("cupy", "gpu_enable"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        module = importlib.import_module("cupy")
    except ImportError:
        module = None
    if name == "cupy":
        return module
    return module is not None and module.cuda.is_available() and _has_libraries(module)


def _has_libraries(module: Any) -> bool:
    """CuPy's own wheel finds the card, but cannot compute without the CUDA Toolkit."""
    try:
        for library in ("cublas", "curand", "cusolver"):
            getattr(module.cuda, library)
    except ImportError as error:
        warnings.warn(
            f"dezero leaves the GPU unused, because CuPy cannot load CUDA's libraries ({error}). "
            "Install them: pip install 'cupy-cuda12x[ctk]', or 'cupy-cuda13x[ctk]' for CUDA 13",
            stacklevel=3,
        )
        return False
    return True


def with_linalg_errors(function: Callable[..., T]) -> Callable[..., T]:
    """`function`, in which CuPy raises LinAlgError as NumPy does, and returns no wrong numbers."""

    def checked(*args: Any) -> T:
        if (cupyx := sys.modules.get("cupyx")) is None:
            return function(*args)
        with cupyx.errstate(linalg="raise"):
            return function(*args)

    return checked


def is_cupy(x: object) -> bool:
    """Whether `x` is a CuPy array. Never imports CuPy: without it, no such array exists."""
    module = sys.modules.get("cupy")
    return module is not None and isinstance(x, module.ndarray)


def get_array_module(x: Any) -> Any:
    """`numpy` or `cupy`, whichever holds `x`: an array, a stand-in or a Variable."""
    if type(x) is np.ndarray:
        return np
    if is_cupy(x):
        return sys.modules["cupy"]
    return getattr(x, "array_makers", None) or getattr(x, "array_module", np)


def as_numpy(x: Any) -> Array:
    """The values of an array, a number or a Variable as a NumPy array."""
    x = _values(x)
    return x.get() if is_cupy(x) else np.asarray(x)


def as_cupy(x: Any) -> Array:
    """The values of an array, a number or a Variable as a CuPy array."""
    this = sys.modules[__name__]
    if not this.gpu_enable:
        raise RuntimeError(
            "no GPU is usable: it takes an NVIDIA driver and CuPy (the extra 'cuda12' or "
            "'cuda13'). Test dezero.cuda.gpu_enable before moving anything to the GPU"
        )
    return this.cupy.asarray(_values(x))


def _values(x: Any) -> Any:
    return x.data if hasattr(x, "creator") else x
