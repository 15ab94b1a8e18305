"""Compares results on the device with those on the host."""

import numpy as np
from numpy.testing import assert_allclose

from dezero import cuda, trees
from dezero.core.variable import raw

TOLERANCES = {"e": 1e-2, "f": 2e-4, "d": 1e-9}


def to_gpu(nest):
    """The same tree, with a copy on the device of each NumPy array."""
    leaves, structure = trees.flatten(nest)
    return trees.unflatten(
        structure, [cuda.as_cupy(x) if type(x) is np.ndarray else x for x in leaves]
    )


def assert_matches(on_gpu, on_cpu, slack=1):
    """Two trees have the same shapes, types and nearly the same values, each on its device."""
    got, wanted = ([raw(x) for x in trees.flatten(nest)[0]] for nest in (on_gpu, on_cpu))
    for x, y in zip(got, wanted, strict=True):
        assert cuda.is_cupy(x)
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        tolerance = slack * TOLERANCES.get(y.dtype.char, 0)
        largest = np.abs(y[np.isfinite(y)].astype(float)).max(initial=0.1)
        assert_allclose(x.get(), y, rtol=0, atol=tolerance * largest)
