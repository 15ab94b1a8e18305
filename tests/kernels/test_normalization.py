"""The tuned normalisation kernels against their references."""

import numpy as np
import pytest

from dezero.kernels.dispatch import tuned_version
from dezero.kernels.normalization import moments, normalize, normalize_backward, rescale
from tests.kernels.compare import assert_tuned_matches, needs_native, randn

pytestmark = needs_native
views = pytest.mark.parametrize(
    "shape, param_shape, axes, centered",
    [
        ((131, 37), (37,), (1,), True),
        ((131, 37), (37,), (1,), False),
        ((5, 19, 33), (19, 1), (0, 2), True),
        ((33, 19, 1), (19, 1), (0, 2), True),
        ((5, 3, 7, 33), (3, 7, 1), (2, 3), True),
    ],
    ids=["layer", "rms", "batch", "batch of vectors", "group"],
)


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, -1, 1).copy(), 1, -1)


@views
def test_in_each_layout(shape, param_shape, axes, centered):
    dtype = np.float32 if centered else np.float64
    gamma, beta = randn(dtype, 2, *param_shape)
    for layout in (np.copy, channels_last if len(shape) > 2 else lambda x: x.T.copy().T[::-1]):
        x, gy, settings = layout(randn(dtype, *shape) + 3), randn(dtype, *shape), (1e-5, centered)
        y, mean, var = assert_tuned_matches(normalize, x, gamma, beta, axes, *settings)
        assert_tuned_matches(normalize_backward, gy, x, gamma, mean, var, axes, *settings)
        if len(shape) == 3:
            assert_tuned_matches(rescale, x, gamma, beta, mean, var, 1e-5)
        if layout is channels_last and len(shape) > 2 and shape[-1] > 1:
            assert y.strides == x.strides


@views
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_nan_and_infinity(shape, param_shape, axes, centered, value):
    dtype = np.float32 if centered else np.float64
    (gamma, beta), (x, gy) = randn(dtype, 2, *param_shape), randn(dtype, 2, *shape)
    x.flat[40] = value
    with np.errstate(invalid="ignore"):
        args = x, gamma, beta, axes, 1e-5, centered
        got, want = tuned_version(normalize, "cpu")(*args)[0], normalize.reference(*args)[0]
        statistics = moments(x, axes, centered)
    np.testing.assert_allclose(got, want, atol=1e-4)
    assert_tuned_matches(normalize_backward, gy, x, gamma, *statistics, *args[3:])


@pytest.mark.parametrize("shape, axes", [((2, 50_000), (1,)), ((4, 2, 12_500), (0, 2))])
def test_a_large_mean_does_not_swamp_the_variance(shape, axes):
    x = randn(np.float32, *shape) + 10_000
    ones = np.ones(shape[1:] if len(shape) == 2 else (2, 1), np.float32)
    _, mean, var = tuned_version(normalize, "cpu")(x, ones, ones, axes, 0.0, True)
    np.testing.assert_allclose(mean, x.mean(axes, float, keepdims=True), rtol=1e-7)
    np.testing.assert_allclose(var, x.var(axes, float, keepdims=True), rtol=1e-4)


@pytest.mark.parametrize("version", [normalize, normalize.reference], ids=["tuned", "reference"])
def test_a_long_batch_that_drifts_is_accurate(version):
    x = randn(np.float32, 100_000, 4, 1) + 3000
    x[:12_000] += 100
    ones = np.ones((4, 1), np.float32)
    _, mean, var = version(x, ones, ones, (0, 2), 0.0, True)
    np.testing.assert_allclose(mean, x.mean(0, float, keepdims=True), rtol=1e-7)
    np.testing.assert_allclose(var, x.var(0, float, keepdims=True), rtol=1e-5)
