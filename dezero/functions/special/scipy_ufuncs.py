"""The derivatives of `scipy.special`. SciPy computes the values, and is loaded by the program."""

import functools
import inspect
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dezero import dtypes
from dezero.core.dispatch import late_entries, table
from dezero.core.errors import check_real
from dezero.core.operation import Elementwise
from dezero.core.operators import ArrayLike
from dezero.core.variable import raw
from dezero.cuda import Array
from dezero.kernels.error_function import SLOPE
from dezero.kernels.scipy_calls import call_scipy
from dezero.optional import require

Slope = Callable[..., Array] | None
"""`slope(y, *xs)` is dy/dx for one of the inputs. None says that it has no derivative."""


class SciPyElementwise(Elementwise):
    """An elementwise function of SciPy's, with a slope for each input."""

    takes_complex = True  # `forward` knows which do

    def __init__(self, name: str, function: Callable[..., Any], slopes: Sequence[Slope]) -> None:
        self.name, self.function, self.slopes = name, function, slopes

    def forward(self, *xs: Array) -> Array:
        if self.name.removeprefix("special.") not in HOLOMORPHIC:
            check_real(f"scipy.{self.name}", *xs)
        shape = np.broadcast_shapes(*[getattr(x, "shape", ()) for x in xs])
        kinds = [x if dtypes.is_differentiable(getattr(x, "dtype", int)) else 1.0 for x in xs]
        dtype = np.result_type(*kinds, *[x for x in xs if type(x) is complex])
        if self.name.removeprefix("special.") in ALWAYS_COMPLEX:
            dtype = np.result_type(dtype, np.complex64)
        return call_scipy(self.function, shape, dtype, True, *xs)

    def vjp(self, needs: Sequence[bool], gy: Any, y: Any, *xs: Any, **unused: Any) -> list[Any]:
        if any(dtypes.is_narrow(x.dtype) for x in xs if hasattr(x, "dtype")):
            gy, y, *xs = self.widened(gy, y, *xs)  # type: ignore[assignment]
        gxs = []
        for i, (need, slope) in enumerate(zip(needs, self.slopes, strict=True)):
            if need and slope is None:
                raise TypeError(
                    f"scipy.{self.name} has no derivative by argument {i + 1} of {len(xs)}. "
                    "Pass a plain number or array there, or use dezero.stop_gradient"
                )
            gxs.append(gy * slope(y, *xs) if need and slope else None)
        return gxs


def apply(operation: Any, *xs: Any) -> Any:
    """An operation as a rule needs it: arrays give an array, and Variables a Variable."""
    return operation(*xs) if any(isinstance(x, ArrayLike) for x in xs) else operation.forward(*xs)


def _special(name: str, *xs: Any) -> Any:
    function = getattr(require("scipy.special", "scipy"), name)
    return apply(SciPyElementwise(f"special.{name}", function, SLOPES[name]), *xs)


class _Namespace:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        return functools.partial(_special, name)


sp = _Namespace()
"""The functions that `SLOPES` lists, for arrays of any device, stand-ins and Variables."""


def ratio(x: Array, y: Array) -> Array:
    """x / y, where 0 / 0 is 0: the slope of x log(y), which is 0 for every y if x is."""
    return x / np.where((x == 0) & (y == 0), 1, y)


def _normal_density(x: Array) -> Array:
    return np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def _normal_hazard(x: Array) -> Array:
    """The normal density over its upper tail. Far out, both underflow and this does not."""
    far = raw(x).real > 0
    upper, lower = np.where(far, x, 0), np.where(far, 0, x)
    scaled = math.sqrt(2 / math.pi) / sp.erfcx(upper / math.sqrt(2))
    return np.where(far, scaled, _normal_density(lower) / sp.ndtr(-lower))


def _gamma_density(a: Array, x: Array) -> Array:
    return np.exp(sp.xlogy(a - 1, x) - x - sp.gammaln(a))


def _beta_density(a: Array, b: Array, x: Array) -> Array:
    return np.exp(sp.xlogy(a - 1, x) + sp.xlog1py(b - 1, -x) - sp.betaln(a, b))


def _t_density(df: Array, t: Array) -> Array:
    return np.exp(-(df + 1) / 2 * np.log1p(t * t / df) - sp.betaln(df / 2, 0.5)) / np.sqrt(df)


def _f_density(m: Array, n: Array, x: Array) -> Array:
    return _beta_density(m / 2, n / 2, m * x / (m * x + n)) * m * n / (m * x + n) ** 2


def _rgamma_slope(y: Array, x: Array) -> Array:
    """-ψ(x) / Γ(x). That is inf / inf at 0, -1, -2..., so there Γ(x) Γ(1 - x) = π / sin(πx)."""
    near_pole = (raw(x).real < 0.5) & (abs(raw(x) - np.rint(raw(x).real)) < 0.1)
    u, x = np.where(near_pole, 1 - x, 1), np.where(near_pole, 1, x)
    reflected = sp.gamma(u) * (np.cos(np.pi * u) + np.sin(np.pi * u) * sp.psi(u) / np.pi)
    return np.where(near_pole, -reflected, -y * sp.psi(x))


def _bessel(name: str, below: float, above: float) -> tuple[Slope, Slope]:
    """The slope of a Bessel function is made of the two orders next to it."""
    f = getattr(sp, name)
    return None, lambda y, v, x: (below * f(v - 1, x) + above * f(v + 1, x)) / 2


def _spherical(name: str, below: float, above: float) -> tuple[Slope, Slope]:
    f = getattr(sp, name)
    return (
        None,
        lambda y, n, x: (
            (below * n * f(abs(n - 1), x) + above * (n + 1) * f(n + 1, x)) / (2 * n + 1)
        ),
    )


SLOPES: dict[str, tuple[Slope, ...]] = {
    # Gamma and beta
    "gamma": (lambda y, x: y * sp.psi(x),),
    "gammaln": (lambda y, x: sp.psi(x),),
    "loggamma": (lambda y, x: sp.psi(x),),
    "rgamma": (_rgamma_slope,),
    "gammasgn": (lambda y, x: 0,),
    "psi": (lambda y, x: sp.zeta(2, x),),
    "polygamma": (None, lambda y, n, x: sp.polygamma(n + 1, x)),
    "zeta": (None, lambda y, s, q: -s * sp.zeta(s + 1, q)),
    "poch": (
        lambda y, x, m: y * (sp.psi(x + m) - sp.psi(x)),
        lambda y, x, m: y * sp.psi(x + m),
    ),
    "binom": (
        lambda y, n, k: y * (sp.psi(n + 1) - sp.psi(n - k + 1)),
        lambda y, n, k: y * (sp.psi(n - k + 1) - sp.psi(k + 1)),
    ),
    "gammainc": (None, lambda y, a, x: _gamma_density(a, x)),
    "gammaincc": (None, lambda y, a, x: -_gamma_density(a, x)),
    "gammaincinv": (None, lambda y, a, p: 1 / _gamma_density(a, y)),
    "gammainccinv": (None, lambda y, a, p: -1 / _gamma_density(a, y)),
    "beta": (
        lambda y, a, b: y * (sp.psi(a) - sp.psi(a + b)),
        lambda y, a, b: y * (sp.psi(b) - sp.psi(a + b)),
    ),
    "betaln": (
        lambda y, a, b: sp.psi(a) - sp.psi(a + b),
        lambda y, a, b: sp.psi(b) - sp.psi(a + b),
    ),
    "betainc": (None, None, lambda y, a, b, x: _beta_density(a, b, x)),
    "betaincc": (None, None, lambda y, a, b, x: -_beta_density(a, b, x)),
    "betaincinv": (None, None, lambda y, a, b, p: 1 / _beta_density(a, b, y)),
    "betainccinv": (None, None, lambda y, a, b, p: -1 / _beta_density(a, b, y)),
    # The error function and the normal distribution
    "erf": (lambda y, x: SLOPE * np.exp(-x * x),),
    "erfc": (lambda y, x: -SLOPE * np.exp(-x * x),),
    "erfcx": (lambda y, x: 2 * x * y - SLOPE,),
    "erfi": (lambda y, x: SLOPE * np.exp(x * x),),
    "erfinv": (lambda y, x: np.exp(y * y) / SLOPE,),
    "erfcinv": (lambda y, x: -np.exp(y * y) / SLOPE,),
    "dawsn": (lambda y, x: 1 - 2 * x * y,),
    "wofz": (lambda y, z: 1j * SLOPE - 2 * z * y,),
    "ndtr": (lambda y, x: _normal_density(x),),
    "log_ndtr": (lambda y, x: _normal_hazard(-x),),
    "ndtri": (lambda y, p: 1 / _normal_density(y),),
    "ndtri_exp": (lambda y, p: 1 / _normal_hazard(-y),),
    # The distribution functions of statistical tests
    "stdtr": (None, lambda y, df, t: _t_density(df, t)),
    "chdtr": (None, lambda y, df, x: _gamma_density(df / 2, x / 2) / 2),
    "chdtrc": (None, lambda y, df, x: -_gamma_density(df / 2, x / 2) / 2),
    "fdtr": (None, None, lambda y, m, n, x: _f_density(m, n, x)),
    "fdtrc": (None, None, lambda y, m, n, x: -_f_density(m, n, x)),
    # The logistic function, and entropies
    "expit": (lambda y, x: y * sp.expit(-x),),
    "log_expit": (lambda y, x: sp.expit(-x),),
    "logit": (lambda y, p: 1 / (p * (1 - p)),),
    "xlogy": (lambda z, x, y: np.log(y), lambda z, x, y: ratio(x, y)),
    "xlog1py": (lambda z, x, y: np.log1p(y), lambda z, x, y: ratio(x, 1 + y)),
    "entr": (lambda y, x: -np.log(x) - 1,),
    "rel_entr": (lambda z, x, y: np.log(x / y) + 1, lambda z, x, y: -ratio(x, y)),
    "kl_div": (lambda z, x, y: np.log(x / y), lambda z, x, y: 1 - ratio(x, y)),
    # Bessel functions
    "jv": _bessel("jv", 1, -1),
    "yv": _bessel("yv", 1, -1),
    "yn": _bessel("yv", 1, -1),
    "iv": _bessel("iv", 1, 1),
    "kv": _bessel("kv", -1, -1),
    "kn": _bessel("kv", -1, -1),
    "hankel1": _bessel("hankel1", 1, -1),
    "hankel2": _bessel("hankel2", 1, -1),
    "ive": (None, lambda y, v, x: (sp.ive(v - 1, x) + sp.ive(v + 1, x)) / 2 - np.sign(x) * y),
    "kve": (None, lambda y, v, x: y - (sp.kve(v - 1, x) + sp.kve(v + 1, x)) / 2),
    "j0": (lambda y, x: -sp.j1(x),),
    "j1": (lambda y, x: (sp.j0(x) - sp.jv(2, x)) / 2,),
    "y0": (lambda y, x: -sp.y1(x),),
    "y1": (lambda y, x: sp.y0(x) - y / x,),
    "i0": (lambda y, x: sp.i1(x),),
    "i1": (lambda y, x: (sp.i0(x) + sp.iv(2, x)) / 2,),
    "k0": (lambda y, x: -sp.k1(x),),
    "k1": (lambda y, x: -sp.k0(x) - y / x,),
    "i0e": (lambda y, x: sp.i1e(x) - np.sign(x) * y,),
    "i1e": (lambda y, x: (sp.i0e(x) + sp.ive(2, x)) / 2 - np.sign(x) * y,),
    "k0e": (lambda y, x: y - sp.k1e(x),),
    "k1e": (lambda y, x: y - sp.k0e(x) - y / x,),
    "spherical_jn": _spherical("spherical_jn", 1, -1),
    "spherical_yn": _spherical("spherical_yn", 1, -1),
    "spherical_in": _spherical("spherical_in", 1, 1),
    "spherical_kn": _spherical("spherical_kn", -1, -1),
    # Exponential integrals, and SciPy's copies of NumPy's functions
    "exp1": (lambda y, x: -np.exp(-x) / x,),
    "expi": (lambda y, x: np.exp(x) / x,),
    "expm1": (lambda y, x: np.exp(x),),
    "log1p": (lambda y, x: 1 / (1 + x),),
}

ALWAYS_COMPLEX = frozenset({"hankel1", "hankel2", "wofz"})
HOLOMORPHIC = ALWAYS_COMPLEX | {
    *("gamma", "loggamma", "rgamma", "psi", "erf", "erfc", "erfcx", "erfi", "dawsn", "ndtr"),
    *("log_ndtr", "xlogy", "xlog1py", "jv", "yv", "iv", "kv", "kve", "exp1", "expi", "expm1"),
    *("log1p", "spherical_jn", "spherical_yn", "spherical_in", "spherical_kn"),
}


def _enter_if_scipys(key: Any) -> None:
    name = getattr(key, "__name__", None)
    found = getattr(sys.modules.get("scipy.special"), name, None) if name in SLOPES else None
    if isinstance(key, np.ufunc) and found and inspect.unwrap(found) is key:
        table[key] = lambda *xs: SciPyElementwise(f"special.{name}", key, SLOPES[key.__name__])(*xs)


late_entries.append(_enter_if_scipys)
