"""Histograms, and the functions whose shape or dtype depends on the values."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dezero import Variable, grad
from dezero.core.variable import raw
from tests.cases.case import normal, positive
from tests.functions import test_complex
from tests.functions.oracle import agrees
from tests.helpers import close

X, Y, W = normal(20), normal(20, seed=1), positive(20)


@pytest.mark.parametrize("density", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"bins": 3, "range": (-1, 1)}, {"bins": [-1, 0, 0.5, 9]}, {"bins": np.arange(3.0)}],
)
def test_histograms_in_one_dimension(options, density):
    def histograms(x, w):
        return [
            *np.histogram(x.reshape(4, 5), **options, density=density, weights=w.reshape(4, 5)),
            *np.histogram(X, **options, density=density, weights=w),
            *np.histogram(x, **options, density=density),
        ]

    agrees(histograms, X, W)


def test_the_edges_of_a_histogram_have_gradients():
    agrees(lambda edges: np.histogram(X, edges, density=True), np.array([-1, 0.1, 2]))
    agrees(lambda x: np.histogram(x, 3, (x[0] - 1.1, x[0] + 2), density=True), X)
    agrees(lambda x: np.histogram(x, "sturges", density=True), X)


@pytest.mark.parametrize("bins", [3, (2, 3), [-1, 0, 2.0], ([-1, 0, 2.0], 2)])
def test_histograms_in_two_dimensions(bins):
    agrees(lambda x, w: np.histogram2d(x, Y, bins, density=True, weights=w), X, W)
    agrees(lambda x: np.histogram2d(x, Y, bins, [(-1, 1), None]), X)


def test_histogramdd_takes_rows_or_a_list_of_columns():
    agrees(lambda x, w: np.histogramdd(x, 2, density=True, weights=w)[0], normal(20, 3), W)
    agrees(lambda w: [np.histogramdd(x, 2, weights=w)[0] for x in ([X, Y], X, list(X))], W)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_sample_on_an_edge_falls_into_numpys_bin(dtype):
    for x in np.arange(31, dtype=dtype) / 10, np.ones(3, dtype), np.ones(0, dtype):
        for bins in range(1, 32):
            assert_array_equal(np.histogram(Variable(x), bins)[0], np.histogram(x, bins)[0])
    x = np.array([np.nan, -1, 0, 1, 2, np.inf], dtype)
    close(grad(lambda w: np.histogram(x, [0, 1], weights=w)[0][0])(W[:6]), [0, 0, 1, 1, 0, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: np.histogram(x, 0), "at least one bin"),
        (lambda x: np.histogram(x, [1, 0]), "must increase"),
        (lambda x: np.histogram(x * np.nan), "finite"),
        (lambda x: np.histogram(x, weights=x[1:]), "differ"),
        (lambda x: np.histogramdd([x, x], [2, 2, 2]), "each of 2 axes"),
    ],
)
def test_a_bad_histogram_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(Variable(X))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.unique(x[[2, 0, 2]], True, True, True),
        lambda x: [np.unique(x.reshape(10, 2)[[2, 0, 2]], axis=0), np.sort(np.unique_values(x))],
        lambda x: [*np.unique_all(x), *np.unique_counts(x), *np.unique_inverse(x)],
        lambda x: [np.trim_zeros(np.pad(x, (1, 2)), trim) for trim in ("f", "b", "fb")],
        lambda x: [f.reduceat(x, [0, 7, 3, 3, 19]) for f in (np.add, np.multiply, np.maximum)],
        lambda x: [np.add.reduceat(x, np.zeros(0, int)), *np.frexp(x)],
        lambda x: [*np.polydiv(x[:2], x[:3]), *np.polydiv(x[:3], 2.0)],
        lambda x: [*np.polyfit(x, Y, 2, cov=True), *np.polyfit(Y, x, 1, w=W, cov="unscaled")],
        lambda x: np.polyfit(Y[:10], x.reshape(10, 2), 1, cov=True),
        lambda x: [np.polyfit(x, Y, 2, full=True)[i] for i in (0, 1, 3)],
    ],
)
def test_values_and_gradients(f):
    agrees(f, X)


@pytest.mark.parametrize("x", [np.array([0.3, 0.6]), np.array([-2.0, 0.5, 3.0])])
def test_emath_turns_complex_when_it_must(x):
    names = ("sqrt", "log", "log2", "log10", "arcsin", "arccos", "arctanh")

    def every(x):
        others = np.emath.power(x, 0.5), np.emath.logn(3, x)
        return [*(getattr(np.emath, name)(x) for name in names), *others]

    test_complex.agrees(every, x)
    assert_array_equal(raw(np.emath.sqrt(Variable(np.array(-4.0)))), 2j)
