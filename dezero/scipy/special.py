"""The functions of `scipy.special` that are no ufuncs. Its ufuncs take Variables as they are."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

from dezero import dtypes, functions
from dezero.core.variable import as_input, raw
from dezero.functions.arguments import as_float_input, as_indices, as_inputs, reduced_axes
from dezero.functions.special.scipy_ufuncs import SLOPES, sp
from dezero.kernels.scipy_calls import call_scipy
from dezero.passthrough import pass_through
from dezero.scipy.calls import extends, with_scipys_value

pass_through(globals(), scipy.special)


@extends(scipy.special.logsumexp)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    def value(a: Any, b: Any = None) -> Any:
        return scipy.special.logsumexp(a, axis, b, keepdims, return_sign)

    a = np.atleast_1d(as_float_input(a))
    if b is None and not return_sign and not dtypes.is_complex(a.dtype):
        return with_scipys_value(functions.logsumexp(a, axis, keepdims), value, a)
    a, b = np.broadcast_arrays(*as_inputs(a, 1.0 if b is None else b))
    wide = dtypes.widened(a)
    peak = np.where(b == 0, -np.inf, raw(wide).real).max(axis, keepdims=True)
    shifted = wide - np.where(np.isfinite(peak), peak, 0)
    overflows = raw(shifted).real > math.log(dtypes.finfo(wide.dtype).max) - 1  # its weight is 0
    total = (b * np.exp(np.where(overflows, 0, shifted))).sum(axis, keepdims=keepdims)
    if return_sign and dtypes.is_complex(total.dtype):
        raise TypeError("logsumexp: return_sign is not supported on complex Variables")
    size = total if dtypes.is_complex(total.dtype) else abs(total)
    formula = np.log(size + (total == 0)).astype(np.result_type(a, b))  # all but a constant
    if not return_sign:
        return with_scipys_value(formula, value, a, b)
    sign = call_scipy(lambda *ab: value(*ab)[1], total.shape, total.dtype, False, raw(a), raw(b))
    return with_scipys_value(formula, lambda *ab: value(*ab)[0], a, b), sign


@extends(scipy.special.softmax)
def softmax(x: Any, axis: Any = None) -> Any:
    x = as_float_input(x)
    formula = functions.softmax(x, reduced_axes(axis, x.ndim))
    return with_scipys_value(formula, lambda x: scipy.special.softmax(x, axis), x)


@extends(scipy.special.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Any:
    x = as_float_input(x)
    formula = functions.log_softmax(x, reduced_axes(axis, x.ndim))
    return with_scipys_value(formula, lambda x: scipy.special.log_softmax(x, axis), x)


@extends(scipy.special.multigammaln)
def multigammaln(a: Any, d: int) -> Any:
    a = as_float_input(a)
    formula = sum(sp.gammaln(a - j / 2) for j in range(int(d)))  # all but a constant
    return with_scipys_value(formula, lambda a: scipy.special.multigammaln(a, d), a)


@extends(scipy.special.polygamma)
def polygamma(n: Any, x: Any) -> Any:
    return sp.polygamma(n, as_input(x))


@extends(scipy.special.zeta)
def zeta(x: Any, q: Any = None) -> Any:
    return sp.zeta(*as_inputs(x, 1.0 if q is None else q))


def _spherical(name: str) -> Callable[..., Any]:
    @extends(getattr(scipy.special, name))
    def function(n: Any, z: Any, derivative: bool = False) -> Any:
        n, z = as_indices(name, z, n), as_input(z)
        slope: Any = SLOPES[name][1]
        return slope(None, n, z) if derivative else getattr(sp, name)(n, z)

    return function


spherical_jn, spherical_yn = _spherical("spherical_jn"), _spherical("spherical_yn")
spherical_in, spherical_kn = _spherical("spherical_in"), _spherical("spherical_kn")
