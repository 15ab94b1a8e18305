"""Shorthands for the tests."""

import numpy as np

from dezero import Layer, Parameter, Variable


def var(values, dtype=float):
    return Variable(np.array(values, dtype))


def param(values, dtype=float):
    return Parameter(np.array(values, dtype))


def holder(**attributes):
    """A Layer with these attributes."""
    layer = Layer()
    vars(layer).update(attributes)
    return layer


def gradient(y, x, create_graph=False):
    """The gradient of y's sum, through `backward`."""
    x.cleargrad()
    y.backward(create_graph=create_graph)
    return x.grad


def close(got, want, rtol=1e-6, atol=1e-9):
    """Assert the same shape and nearly the same values."""
    got = got.data if isinstance(got, Variable) else got
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(got, want, rtol, atol)
