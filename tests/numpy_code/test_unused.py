"""An element that is overwritten, or not picked, may have a derivative that is NaN."""

import pytest

import dezero
import dezero.numpy as np
from tests.helpers import close
from tests.numpy_code.checks import like_numpy, under_compile, under_vmap

pytestmark = pytest.mark.filterwarnings("ignore:(invalid value|divide by zero):RuntimeWarning")
X = np.array([0.3, 1.1, 2.0])


def distances(x):
    return np.sqrt((x[:, None] - x) ** 2)


def with_a_filled_diagonal(x):
    r = distances(x)
    np.fill_diagonal(r, np.inf)
    return np.sum(1 / r)


def with_infinities_cleared(x):
    force = x * (x[:, None] - x) / distances(x) ** 3
    force[np.eye(3, dtype=bool)] = 0
    return np.sum(force**2)


def with_the_limit_written_in(x):
    t = x * np.arange(3)
    y = t * np.log(t) + np.sin(t) / t
    y[0] = 1
    return np.sum(y)


def with_the_pairs_picked(x):
    return np.sum(np.exp(-distances(x))[np.triu_indices(3, 1)])


@pytest.mark.parametrize(
    "f",
    [
        with_a_filled_diagonal,
        with_infinities_cleared,
        with_the_limit_written_in,
        with_the_pairs_picked,
    ],
)
def test_the_gradient_is_that_of_the_elements_in_use(f):
    like_numpy(f, X)
    under_vmap(f, X)
    under_compile(f, X)
    g = dezero.grad(f)
    close(
        dezero.grad(lambda x: g(x) @ X)(X), (g(X * 1.000001) - g(X * 0.999999)) / 2e-6, 1e-5, 1e-7
    )


def test_the_nan_of_an_element_in_use_stays():
    def f(x):
        y = np.sqrt(x)
        y[0] = 0
        return y.sum()

    close(dezero.grad(f)(np.array([-1.0, 4.0, 0.0])), [0, 0.25, np.inf])
    assert np.isnan(dezero.grad(f)(np.array([1.0, -1.0]))[1])


def test_with_a_parameter_that_all_examples_share():
    def f(k, x):
        y = k / x
        y[0] = 0
        return y.sum()

    xs = np.array([[0.0, 2, 4], [0, 1, 5]])
    close(
        dezero.grad(lambda k: dezero.vmap(lambda x: f(k, x))(xs).sum())(np.ones(3)), [0, 1.5, 0.45]
    )
