import subprocess
import sys

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

from dezero import Dual, Variable, grad, jvp, vmap
from dezero.functions.special.scipy_ufuncs import HOLOMORPHIC, SLOPES
from dezero.scipy import special
from tests.cases.case import normal, positive, uniform
from tests.scipy.checks import check


@pytest.mark.parametrize("name", SLOPES)
def test_every_slope(name):
    slopes, function = SLOPES[name], getattr(special, name)
    orders = [3] * slopes.count(None)
    xs = [uniform(0.2, 0.8, 3, seed=i) for i in range(len(slopes) - len(orders))]
    xs = [-x if name == "ndtri_exp" else x for x in xs]
    check(lambda *xs: function(*orders, *xs), *xs)
    if name in HOLOMORPHIC - {"psi"}:  # SciPy has no complex trigamma
        check(lambda *xs: function(*orders, *xs), *[x + 0.2j for x in xs], order=1)


def test_ufuncs_need_no_import_of_ours():
    script = (
        "import sys, dezero; assert 'scipy' not in sys.modules;"
        "from scipy.special import gammaln, psi;"
        "assert dezero.grad(gammaln)(2.5) == psi(2.5) and 'dezero.scipy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (special.log_ndtr, -1e6, 1e6),
        (special.log_ndtr, 50.0, 0),
        (special.expit, 50.0, np.exp(-50)),
        (special.rgamma, 0.0, 1),
        (special.rgamma, -3.0, -6),
        (special.psi, -0.5, scipy.special.polygamma(1, -0.5)),
        (special.j1, 0.0, 0.5),
        (special.i1e, 0.0, 0.5),
        (lambda x: special.spherical_jn(1, x), 0.0, 1 / 3),
        (lambda x: special.spherical_yn(0, x), 1.0, scipy.special.spherical_yn(0, 1.0, True)),
        (lambda x: special.spherical_kn(0, x), 1.0, scipy.special.spherical_kn(0, 1.0, True)),
        (lambda x: special.jv(np.uint8(0), x), 1.0, -scipy.special.j1(1.0)),
        (lambda y: special.xlogy(0, y), 0.0, 0),
        (lambda x: special.gammainc(1, x), 0.0, 1),
        (lambda x: np.where(x > 0, special.logit(x), 0), 0.0, 0),
    ],
)
def test_hard_points(f, x, slope):
    assert_allclose(grad(f)(x), slope, rtol=1e-9)


def test_an_argument_without_a_derivative_raises_when_asked():
    for ask in (lambda f: grad(f)(2.0), lambda f: jvp(f, (2.0,), (1.0,))):
        with pytest.raises(TypeError, match="special.jv has no derivative by argument 1"):
            ask(lambda v: scipy.special.jv(v, 1.0))
    assert grad(scipy.special.gammainc, 1)(1.0, 0.5) == pytest.approx(np.exp(-0.5))
    with pytest.raises(TypeError, match="struve is not supported"):
        scipy.special.struve(1, Variable(np.ones(2)))


def test_duals_and_plain_batches():
    assert scipy.special.gammaln(Dual(2.0)).dx == scipy.special.psi(2.0)
    x = normal(3, 4)
    y = vmap(special.logsumexp)(x)
    assert type(y) is np.ndarray and np.array_equal(y, scipy.special.logsumexp(x, 1))


@pytest.mark.parametrize(
    "f",
    [
        special.logsumexp,
        special.softmax,
        special.log_softmax,
        lambda x: special.softmax(x, axis=0),
        lambda x: special.logsumexp(x, axis=(0, 1), keepdims=True),
        lambda x: special.logsumexp([x[0, 0], 1.0, x[1, 1]]),
        lambda x: special.logsumexp(x[0, 0]),
        lambda x: special.logsumexp(x[0] + [0, 2000, 0], b=x[1] ** 2 * [1, 0, 1]),
        lambda x: np.multiply(*special.logsumexp(x, 0, x[::-1], return_sign=True)),
        lambda x: special.multigammaln(x + 5, 3),
        lambda x: special.polygamma([0, 1, 2], x + 5),
        lambda x: special.spherical_jn(1, x, derivative=True),
    ],
)
def test_functions_that_are_no_ufuncs(f):
    check(f, normal(2, 3))


def test_a_weight_of_zero_has_its_gradient():
    a, b = positive(2), np.array([1.0, 0.0])
    assert_allclose(grad(lambda b: special.logsumexp(a, b=b))(b), np.exp(a - a[0]))
