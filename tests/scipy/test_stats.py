import copy
import pickle

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

from dezero import grad, hessian
from dezero.scipy import stats
from tests.cases.case import normal, positive
from tests.scipy.checks import check

CONTINUOUS = [x for x in vars(stats).values() if isinstance(x, stats.Continuous)]
X = np.array([0.35, 0.8])


@pytest.mark.parametrize("dist", CONTINUOUS, ids=lambda dist: dist.name)
def test_continuous(dist):
    shapes = [2.5, 1.5][: dist.numargs]
    check(dist.logpdf, X, *shapes, 0.1, 1.3)
    check(lambda x, loc, scale: dist.logsf(x, *shapes, loc, scale), X, 0.1, 1.3, order=1)


@pytest.mark.parametrize("method", stats.Continuous.methods)
def test_every_method_frozen(method):
    check(lambda x, loc, scale: getattr(stats.t(3, loc, scale=scale), method)(x), X, 0.1, 1.3)


@pytest.mark.parametrize("method", stats.Discrete.methods)
def test_discrete(method):
    k = np.array([1, 2, 4]) if "pmf" in method else np.array([1, 2.5, 4])
    check(lambda mu: getattr(stats.poisson, method)(k=k, mu=mu, loc=1), 1.7)
    check(lambda p: getattr(stats.binom(n=[6, 7, 8], p=p), method)(k), 0.3, order=1)
    check(lambda p: getattr(stats.bernoulli, method)(0, p), 0.3, order=1)


@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (stats.norm.logcdf, -100.0, 100.009998),
        (stats.norm.logsf, 100.0, -100.009998),
        (lambda s: stats.norm.cdf(np.inf, 0, s), 1.0, 0),
        (lambda s: stats.norm.logpdf(1, 0, s), -1.0, np.nan),
        (lambda a: stats.gamma.logpdf(-1, a), 2.0, 0),
        (lambda a: stats.beta.pdf(2, a, a), 2.0, 0),
        (lambda x: stats.gamma.logpdf(x, 1), 0.0, -1),
        (stats.expon.logcdf, -1.0, 0),
        (lambda mu: stats.poisson.logpmf(0, mu), 0.0, -1),
        (lambda mu: stats.poisson.pmf(1, mu), 0.0, 1),
        (lambda mu: stats.poisson.pmf(1.5, mu), 1.0, 0),
        (lambda mu: stats.poisson.pmf(np.uint8(0), mu), 1.0, -np.exp(-1)),
        (lambda p: stats.binom.logpmf(3, 3, p), 1.0, 3),
        (lambda p: stats.binom.cdf(0, 0, p), 0.5, 0),
        (lambda p: stats.binom.logsf(5, 3, p), 0.5, 0),
    ],
)
def test_tails_and_edges(f, x, slope):
    assert_allclose(grad(f)(x), slope, rtol=1e-7)


def test_what_has_no_derivative_raises():
    with pytest.raises(TypeError, match="stats.gamma.cdf has no derivative by argument 2"):
        grad(lambda a: stats.gamma.cdf(1.0, a))(2.0)
    with pytest.raises(TypeError, match="stats.binom.pmf has no derivative by argument 2"):
        grad(lambda n: stats.binom.pmf(1, n, 0.5))(2.0)


def test_dirichlet():
    x, alpha = positive(3, 2), positive(3, seed=1)
    check(lambda x, alpha: stats.dirichlet.logpdf(x / x.sum(0), alpha), x, alpha)
    check(lambda x, alpha: stats.dirichlet(alpha).pdf(x), [0.2, 0.3], alpha, order=1)


def test_multivariate_normal():
    dist, mean, a = stats.multivariate_normal, normal(3), normal(3, 3) / 3 + np.eye(3)
    check(lambda x, mean, a: dist.logpdf(x, mean, a @ a.T), normal(2, 2, 3), mean, a)
    check(lambda x, cov: dist(mean / 2, cov).pdf(x), mean, positive(3), order=1)
    check(lambda mean, cov: dist(mean, cov, seed=0).logpdf([1, 2, 3]), mean, 2.0, order=1)
    check(dist.logpdf, normal(4), 0.5, 2.0, order=1)
    assert_allclose(hessian(dist(mean, a @ a.T).logpdf)(mean), -np.linalg.inv(a @ a.T))


def test_the_rest_is_scipys():
    frozen = pickle.loads(pickle.dumps(copy.deepcopy(stats.gamma(2, scale=3))))
    assert frozen.mean() == 6 and frozen.pdf(1) == scipy.stats.gamma.pdf(1, 2, scale=3)
    assert stats.norm.rvs(random_state=0) == scipy.stats.norm.rvs(random_state=0)
    assert stats.norm.fit([1.0, 3.0]) == (2, 1) and stats.weibull_min is scipy.stats.weibull_min
