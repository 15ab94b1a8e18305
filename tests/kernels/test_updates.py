import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dezero.kernels import updates
from dezero.kernels.dispatch import load_tuned, tuned_version

pytestmark = pytest.mark.skipif(not load_tuned("cpu"), reason="needs the extra 'fast'")

# For each kernel: how many arrays of state it has, and its settings.
KERNELS = {
    updates.sgd: (0, [0.1]),
    updates.momentum: (1, [0.1, 0.9]),
    updates.rmsprop: (1, [0.1, 0.9, 0.1, 1e-8]),
    updates.adadelta: (2, [0.5, 0.9, 1e-6]),
    updates.adam: (2, [0.1, 0.9, 0.99, 1e-8]),
    updates.adamw: (2, [0.95, 0.1, 0.9, 0.99, 1e-8]),
}
LAYOUTS = {
    "dense": lambda i, x: x,
    "transposed": lambda i, x: np.asfortranarray(x),
    "transposed gradient": lambda i, x: np.asfortranarray(x) if i == 1 else x,
    "strided gradient": lambda i, x: np.repeat(x, 2, axis=1)[:, ::2] if i == 1 else x,
}
each_kernel = pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.__name__)


@each_kernel
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(3, 7), (367, 359)])  # the second is split between threads
def test_tuned_update_matches_the_reference(kernel, dtype, shape):
    count, settings = KERNELS[kernel]
    start = [*np.random.randn(2, *shape), *np.random.rand(count, *shape)]
    start[1].flat[:4] = np.nan, np.inf, -np.inf, 0
    start[0].flat[4:6] = np.nan, np.inf
    expected = [x.astype(dtype) for x in start]
    with np.errstate(invalid="ignore"):
        kernel.reference(*expected, *settings)
    tolerance = 50 * np.finfo(dtype).eps
    for layout in LAYOUTS.values():
        arrays = [layout(i, x.astype(dtype)) for i, x in enumerate(start)]
        assert tuned_version(kernel, "cpu")(*arrays, *settings) is None
        for x, y in zip(arrays, expected, strict=True):
            assert_allclose(x, y, rtol=tolerance, atol=tolerance)


@each_kernel
def test_a_parameter_with_gaps_is_updated_where_it_lies(kernel):
    count, settings = KERNELS[kernel]
    arrays, expected = np.ones((2, 2 + count, 80_000))
    kernel(*arrays[:, ::2], *settings)
    kernel.reference(*expected[:, ::2], *settings)
    assert_allclose(arrays, expected)


@each_kernel
def test_mixed_widths(kernel):
    count, settings = KERNELS[kernel]
    arrays = [np.ones(40_000, np.float64 if i == 1 else np.float32) for i in range(2 + count)]
    expected = [x.copy() for x in arrays]
    kernel(*arrays, *settings)
    kernel.reference(*expected, *settings)
    assert_array_equal(arrays, expected)


@each_kernel
def test_the_state_of_a_dead_unit_does_not_stay_subnormal(kernel):
    count, settings = KERNELS[kernel]
    p, g, *state = np.array([[1], [0], *[[1e-40]] * count], np.float32)
    tuned_version(kernel, "cpu")(p, g, *state, *settings)
    assert not np.any(state)
    assert p[0] == np.float32(0.95 if kernel is updates.adamw else 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("special", [1, 1e30, np.inf, np.nan])
def test_sum_of_squares(dtype, special):
    g = np.random.randn(37, 41).astype(dtype)
    g[1, 1] = special
    for layout in LAYOUTS.values():
        total = tuned_version(updates.sum_of_squares, "cpu")(layout(1, g))
        assert_allclose(total, updates.sum_of_squares.reference(g), rtol=1e-12)
