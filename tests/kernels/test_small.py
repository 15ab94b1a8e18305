"""The versions for small arrays against their references."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dezero.kernels import activation, linear, reduction, softmax, updates
from dezero.kernels.dispatch import registry

ARGUMENTS = {  # from x and y, both (5, 3)
    linear.linear: lambda x, y: (x, y.T, y[:, 0]),
    reduction.sum_to: lambda x, y: (x, (3,)),
    activation.relu: lambda x, y: (x,),
    activation.relu_backward: lambda x, y: (x, y),
    activation.tanh_backward: lambda x, y: (y, x),
    softmax.cross_entropy: lambda x, y: (x, np.array([0, 2, 1, 1, 0])),
    updates.sgd: lambda x, y: (y[0, 0, ...], x[1, 1, ...], 0.1),
}


@pytest.mark.parametrize(
    "kernel", [k for k in registry if k.small is not k.reference], ids=lambda k: k.__name__
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("special", [0, 100, np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("order", "CF")
def test_matches_the_reference(kernel, dtype, special, order):
    def run(version):
        x, y = np.random.default_rng(0).normal(size=(2, 5, 3)).astype(dtype)
        x[1, 1] = special
        args = ARGUMENTS[kernel](x.copy(order), y.copy(order))
        with np.errstate(all="ignore"):
            results = version(*args)
        return *args, *(
            results if isinstance(results, tuple) else [0 if results is None else results]
        )

    for got, expected in zip(run(kernel.small), run(kernel.reference), strict=True):
        assert np.asarray(got).dtype == np.asarray(expected).dtype
        assert_allclose(got, expected, rtol=1e-5, atol=1e-6)


def test_a_product_of_many_rows_with_transposed_weights():
    x, W = np.random.default_rng(0).normal(size=(2, 200, 4))
    assert_allclose(linear.linear(x, W[:3].T, None), x @ W[:3].T)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sgd_on_an_array_rounds_as_its_reference_does(dtype):
    p, g = np.random.default_rng(0).normal(size=(2, 50)).astype(dtype)
    expected = p - 0.1 * g
    updates.sgd(p, g, 0.1)
    assert (p == expected).all()
