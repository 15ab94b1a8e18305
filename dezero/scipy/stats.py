"""`scipy.stats`: densities, distribution functions, quantiles and their logarithms."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.stats

from dezero.core.variable import as_operand, raw
from dezero.cuda import Array
from dezero.functions.arguments import as_float_input, as_inputs
from dezero.functions.special.scipy_ufuncs import SciPyElementwise, Slope, apply, ratio, sp
from dezero.passthrough import pass_through
from dezero.scipy.calls import extends, with_scipys_value

pass_through(globals(), scipy.stats)


class Distribution:
    """One of SciPy's distributions, in which the `methods` take Variables. The rest is SciPy's."""

    methods: tuple[str, ...] = ("logpdf", "pdf")

    def __init__(self, name: str) -> None:
        self.name, self.original = name, getattr(scipy.stats, name)
        for method in self.methods:
            ours = functools.partial(self.evaluate, method)
            setattr(self, method, extends(getattr(self.original, method))(ours))

    def evaluate(self, method: str, *args: Any, **kwargs: Any) -> Any:
        """`method(*args, **kwargs)` on Variables."""
        raise NotImplementedError

    def __call__(self, *args: Any, **kwargs: Any) -> "Frozen":
        return Frozen(self, args, kwargs)

    freeze = __call__

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)

    def __reduce__(self) -> str:  # there is one of each
        return self.name


class Frozen:
    """A distribution with its parameters, as in `norm(mu, sigma).logpdf(x)`."""

    def __init__(self, dist: Distribution, args: Any, kwds: dict[str, Any]) -> None:
        self.dist, self.args, self.kwds = dist, args, kwds

    @functools.cached_property
    def original(self) -> Any:
        """SciPy's own, for the other methods."""
        return self.dist.original(*self.args, **self.kwds)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # as copy and pickle ask, before there are attributes
            raise AttributeError(name)
        if name not in self.dist.methods:
            return getattr(self.original, name)
        options = {key: value for key, value in self.kwds.items() if key != "seed"}
        return lambda x: getattr(self.dist, name)(x, *self.args, **options)


class Univariate(Distribution):
    """A distribution of numbers. Each method is one elementwise operation."""

    places: dict[str, float]  # the parameters that follow the shapes, with their defaults

    def __init__(self, name: str, *scores: Slope) -> None:
        """`scores` are the slopes of the log density, by its argument and by each shape."""
        super().__init__(name)
        self.scores = scores
        shapes = (self.original.shapes or "").replace(",", " ").split()
        parameter = functools.partial(
            inspect.Parameter, kind=inspect.Parameter.POSITIONAL_OR_KEYWORD
        )
        places = [parameter(key, default=value) for key, value in self.places.items()]
        self.signature = inspect.Signature([*map(parameter, ["x", *shapes]), *places])

    def evaluate(self, method: str, *args: Any, **kwargs: Any) -> Any:
        kwargs = {"x" if key in ("k", "q") else key: value for key, value in kwargs.items()}
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return self.call(method, *[x if np.isscalar(x) else as_operand(x) for x in bound.args])

    def call(self, method: str, *xs: Any) -> Any:
        """A method on arrays or Variables, with every parameter in its place."""
        name, function = f"stats.{self.name}.{method}", getattr(self.original, method)
        return apply(SciPyElementwise(name, function, self.slopes(method)), *xs)

    def slopes(self, method: str) -> list[Slope]:
        """One for each of the inputs of `call`."""
        raise NotImplementedError


def _flat_outside(slope: Array, outside: Array, y: Array) -> Array:
    """The slope is 0 outside the support, and NaN where invalid parameters made the value so."""
    return np.where(np.isnan(y), np.nan, np.where(outside, 0, slope))


class Continuous(Univariate):
    """The density is f(z, *shapes) / scale, with z = (x - loc) / scale."""

    methods = ("logpdf", "pdf", "cdf", "sf", "logcdf", "logsf", "ppf", "isf")
    places = {"loc": 0.0, "scale": 1.0}  # noqa: RUF012

    def slopes(self, method: str) -> list[Slope]:
        shapes = range(len(self.scores) - 1)
        if method in ("ppf", "isf"):
            sign = 1 if method == "ppf" else -1
            return [
                lambda y, q, *rest: sign / self.call("pdf", y, *rest),
                *[None for _ in shapes],
                lambda y, *xs: 1,
                lambda y, *xs: (y - xs[-2]) / xs[-1],
            ]
        slope = functools.partial(self._slope, method)
        by_shapes = [functools.partial(slope, i) if "pdf" in method else None for i in shapes]
        by_x, by_loc, by_scale = (functools.partial(slope, by) for by in ("x", "loc", "scale"))
        return [by_x, *by_shapes, by_loc, by_scale]

    def _slope(self, method: str, by: Any, y: Array, *xs: Array) -> Array:
        x, *shapes, loc, scale = xs
        density = y if "pdf" in method else self.call("logpdf", *xs)
        outside = np.isinf(x) | (density == (0 if method == "pdf" else -np.inf))
        z = np.where(outside, 0.5, (np.where(outside, loc, x) - loc) / scale)
        if "pdf" in method:
            score: Any = self.scores[by + 1 if isinstance(by, int) else 0]
            slope = score(z, *shapes)
            if not isinstance(by, int):
                slope = (slope if by == "x" else -slope if by == "loc" else -1 - z * slope) / scale
            return _flat_outside(slope * y if method == "pdf" else slope, outside, y)
        if method.startswith("log"):
            density = density - np.where(outside, 0, y)
        slope = np.exp(density) * (1 if by == "x" else -1 if by == "loc" else -z)
        return _flat_outside(-slope if "sf" in method else slope, outside, y)


class Discrete(Univariate):
    """Only the last shape, a rate or a probability, has a derivative."""

    methods = ("logpmf", "pmf", "cdf", "sf", "logcdf", "logsf")
    places = {"loc": 0}  # noqa: RUF012

    def __init__(self, name: str, score: Slope, log_fall: Callable[..., Array]) -> None:
        """`log_fall(k, *shapes)` is the logarithm of minus the slope of the cdf."""
        super().__init__(name, score)
        self.log_fall = log_fall

    def slopes(self, method: str) -> list[Slope]:
        before = [None] * (len(self.signature.parameters) - 2)
        return [*before, functools.partial(self._slope, method), None]

    def _slope(self, method: str, y: Array, x: Array, *parameters: Array) -> Array:
        *shapes, loc = parameters
        outside = np.isinf(x) | (y == -np.inf)
        k = np.where(outside, 0.0, raw(x) - raw(loc))
        if method == "logpmf":
            score: Any = self.scores[0]
            return _flat_outside(
                score(k, *shapes[:-1], np.where(outside, 0.5, shapes[-1])), outside, y
            )
        if method == "pmf":
            slope = np.exp(self.log_fall(k - 1, *shapes)) - np.exp(self.log_fall(k, *shapes))
            return _flat_outside(slope, outside, y)
        fall = self.log_fall(np.floor(k), *shapes)
        slope = np.exp(fall - np.where(outside, 0, y) if method.startswith("log") else fall)
        return _flat_outside(slope if "sf" in method else -slope, outside, y)


def _t_score_by_df(z: Array, df: Array) -> Array:
    spread = (df + 1) * z * z / (df * (df + z * z)) - np.log1p(z * z / df)
    return (sp.psi((df + 1) / 2) - sp.psi(df / 2) - 1 / df + spread) / 2


def _binomial_log_fall(k: Array, n: Array, p: Array) -> Array:
    fewer = np.where(n > 0, raw(n), 1) - 1
    return np.log1p(fewer) + binom.call("logpmf", np.where(n > 0, k, -1), fewer, p, 0)


norm = Continuous("norm", lambda z: -z)
t = Continuous("t", lambda z, df: -(df + 1) * z / (df + z * z), _t_score_by_df)
gamma = Continuous("gamma", lambda z, a: ratio(a - 1, z) - 1, lambda z, a: np.log(z) - sp.psi(a))
beta = Continuous(
    "beta",
    lambda z, a, b: ratio(a - 1, z) - ratio(b - 1, 1 - z),
    lambda z, a, b: np.log(z) - sp.psi(a) + sp.psi(a + b),
    lambda z, a, b: np.log1p(-z) - sp.psi(b) + sp.psi(a + b),
)
chi2 = Continuous(
    "chi2",
    lambda z, df: ratio(df / 2 - 1, z) - 0.5,
    lambda z, df: (np.log(z / 2) - sp.psi(df / 2)) / 2,
)
expon = Continuous("expon", lambda z: -1.0)
uniform = Continuous("uniform", lambda z: 0.0)
halfnorm = Continuous("halfnorm", lambda z: -z)
laplace = Continuous("laplace", lambda z: -np.sign(z))
logistic = Continuous("logistic", lambda z: -np.tanh(z / 2))
cauchy = Continuous("cauchy", lambda z: -2 * z / (1 + z * z))
halfcauchy = Continuous("halfcauchy", lambda z: -2 * z / (1 + z * z))
lognorm = Continuous(
    "lognorm", lambda z, s: -(1 + np.log(z) / s**2) / z, lambda z, s: ((np.log(z) / s) ** 2 - 1) / s
)
invgamma = Continuous(
    "invgamma", lambda z, a: (1 / z - a - 1) / z, lambda z, a: -np.log(z) - sp.psi(a)
)

poisson: Discrete = Discrete(
    "poisson", lambda k, mu: ratio(k, mu) - 1, lambda k, mu: poisson.call("logpmf", k, mu, 0)
)
binom: Discrete = Discrete(
    "binom", lambda k, n, p: ratio(k, p) - ratio(n - k, 1 - p), _binomial_log_fall
)
bernoulli = Discrete(
    "bernoulli",
    lambda k, p: ratio(k, p) - ratio(1 - k, 1 - p),
    lambda k, p: np.where(k == 0, 0, -np.inf),
)


class Multivariate(Distribution):
    """A distribution of vectors, with a formula that gives the derivatives of its log density."""

    def __init__(self, name: str, formula: Callable[..., tuple[Any, list[Any]]]) -> None:
        """`formula` takes SciPy's arguments. It gives the log density and the arrays among them."""
        super().__init__(name)
        self.formula = formula

    def evaluate(self, method: str, *args: Any, **kwargs: Any) -> Any:
        formula, xs = self.formula(*args, **kwargs)
        y = with_scipys_value(formula.squeeze(), self.original.logpdf, *xs)
        return np.exp(y) if method == "pdf" else y


def _dirichlet(x: Any, alpha: Any) -> tuple[Any, list[Any]]:
    x, alpha = map(as_float_input, as_inputs(x, alpha))
    if alpha.ndim != 1 or x.ndim not in (1, 2) or len(alpha) - len(x) not in (0, 1):
        raise ValueError(
            f"dirichlet: alpha (K,) needs x (K,) or (K, N), not {alpha.shape} and {x.shape}"
        )
    if len(x) < len(alpha):
        x = np.concatenate([x, 1 - x.sum(0, keepdims=True)])
    normalizer = sp.gammaln(alpha).sum() - sp.gammaln(alpha.sum())
    return sp.xlogy(alpha - 1, x.T).sum(-1) - normalizer, [x, alpha]


def _normal(
    x: Any, mean: Any = None, cov: Any = 1.0, allow_singular: bool = False
) -> tuple[Any, list[Any]]:
    given = mean is not None
    x, mean, cov = map(as_float_input, as_inputs(x, mean if given else 0.0, cov))
    n = mean.size if given else len(np.atleast_2d(cov))
    if mean.ndim > 1 or cov.shape not in ((), (n,), (n, n)):
        raise ValueError(f"multivariate_normal: mean {mean.shape} and cov {cov.shape} do not match")
    if n == 1 and x.ndim < 2:
        x = x[..., None]
    cov = cov if cov.ndim == 2 else np.diag(np.broadcast_to(cov, (n,)))
    L = np.linalg.cholesky(cov)  # a singular one has no derivative
    z = np.linalg.solve(L, (x - mean).reshape(-1, n).T)
    formula = -0.5 * (z * z).sum(0) - np.log(np.diagonal(L)).sum()  # all but a constant
    return formula.reshape(x.shape[:-1]), [x, np.broadcast_to(mean, (n,)), cov]


dirichlet = Multivariate("dirichlet", _dirichlet)
multivariate_normal = Multivariate("multivariate_normal", _normal)
