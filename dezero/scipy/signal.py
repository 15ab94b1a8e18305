"""`scipy.signal`: convolution and correlation in any number of dimensions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.signal

from dezero import dtypes
from dezero.core.operation import Bilinear
from dezero.cuda import Array
from dezero.functions.arguments import as_inputs
from dezero.functions.special.scipy_ufuncs import apply
from dezero.kernels.scipy_calls import call_scipy
from dezero.passthrough import pass_through
from dezero.scipy.calls import extends

pass_through(globals(), scipy.signal)


class Convolve(Bilinear):
    """The "full" convolution, or the "valid" one, for which x is the larger input."""

    def __init__(self, mode: str, method: str) -> None:
        self.mode, self.method = mode, method

    def forward(self, x: Array, w: Array) -> Array:
        sign = 1 if self.mode == "full" else -1
        shape = tuple(n + sign * (k - 1) for n, k in zip(x.shape, w.shape, strict=True))
        function = partial(scipy.signal.convolve, mode=self.mode, method=self.method)
        return call_scipy(function, shape, np.result_type(x, w), False, x, w)

    def gx0(self, gy: Array, y: Array, x: Array, w: Array) -> Array:
        mode = "valid" if self.mode == "full" else "full"
        return apply(Convolve(mode, self.method), gy, np.flip(w))

    def gx1(self, gy: Array, y: Array, x: Array, w: Array) -> Array:
        larger_first = (gy, np.flip(x)) if self.mode == "full" else (np.flip(x), gy)
        return apply(Convolve("valid", self.method), *larger_first)


def _convolve(x: Any, w: Any, mode: str, method: str) -> Any:
    if x.ndim != w.ndim or not x.size or not w.size:
        raise ValueError(f"convolve: {x.shape} and {w.shape} must have as many axes, and elements")
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"convolve: mode must be 'full', 'same' or 'valid', not {mode!r}")
    lengths = list(zip(x.shape, w.shape, strict=True))
    if mode == "valid" and not all(n >= k for n, k in lengths):
        if not all(n <= k for n, k in lengths):
            raise ValueError(f"convolve: for 'valid', {x.shape} or {w.shape} must hold the other")
        x, w = w, x
    y = Convolve("valid" if mode == "valid" else "full", method)(x, w)
    if mode != "same":
        return y
    return y[tuple(slice((k - 1) // 2, (k - 1) // 2 + n) for n, k in lengths)]


def _reversed(w: Any) -> Any:
    return dtypes.conjugated(np.flip(w))


@extends(scipy.signal.convolve)
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    x, w = as_inputs(in1, in2)
    return _convolve(x, w, mode, method)


@extends(scipy.signal.correlate)
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    x, w = as_inputs(in1, in2)
    return _convolve(x, _reversed(w), mode, method)


@extends(scipy.signal.fftconvolve)
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    if axes is not None:
        raise TypeError("fftconvolve: axes= is not supported on Variables. Use dezero.vmap")
    x, w = as_inputs(in1, in2)
    return _convolve(x, w, mode, "fft")


def _in_two_dimensions(original: Callable[..., Any], correlates: bool) -> Callable[..., Any]:
    @extends(original)
    def function(
        in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
    ) -> Any:
        x, w = as_inputs(in1, in2)
        pads = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}
        if x.ndim != 2 or w.ndim != 2 or boundary not in pads:
            raise ValueError(
                f"{original.__name__}: needs two matrices, and a boundary in {[*pads]}"
            )
        w = _reversed(w) if correlates else w
        if mode in ("full", "same"):
            starts = [0 if mode == "full" else (k - 1 + correlates) // 2 for k in w.shape]
            widths = [
                (k - 1 - s, k - 1 if mode == "full" else s)
                for k, s in zip(w.shape, starts, strict=True)
            ]
            fill = {"constant_values": fillvalue} if boundary == "fill" else {}
            x, mode = np.pad(x, widths, pads[boundary], **fill), "valid"  # type: ignore[call-overload]
        return _convolve(x, w, mode, "direct")

    return function


convolve2d = _in_two_dimensions(scipy.signal.convolve2d, correlates=False)
correlate2d = _in_two_dimensions(scipy.signal.correlate2d, correlates=True)
