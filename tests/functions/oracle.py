"""Compares a NumPy program on Variables with the same program on arrays."""

import numpy as np
from numpy.testing import assert_allclose

from dezero import Variable
from dezero.core.variable import raw
from tests.cases.case import normal


def results(y):
    return list(y) if isinstance(y, tuple | list) else [y]


def agrees(f, *xs, rtol=1e-5):
    """Assert NumPy's shapes, dtypes and values, and the gradient that finite differences give."""
    variables = [Variable(x.copy()) for x in xs]
    ys, expected = results(f(*variables)), results(f(*xs))
    for y, wanted in zip(ys, expected, strict=True):
        assert (y.shape, y.dtype) == (np.shape(wanted), np.asarray(wanted).dtype)
        assert_allclose(raw(y), wanted, rtol=1e-9, atol=1e-11)

    def scalar(*xs):
        return sum(np.sum(y * normal(*np.shape(y), seed=7)) for y in results(f(*xs)))

    (scalar(*variables) + sum(x.sum() * 0 for x in variables)).backward()
    steps = [1e-6 * normal(*x.shape, seed=20 + i) for i, x in enumerate(xs)]
    ahead, behind = (
        scalar(*[np.asarray(x + sign * step) for x, step in zip(xs, steps, strict=True)])
        for sign in (1, -1)
    )
    exact = sum(np.sum(x.grad.data * step) for x, step in zip(variables, steps, strict=True))
    assert_allclose(exact, (ahead - behind) / 2, rtol=rtol, atol=1e-12)
