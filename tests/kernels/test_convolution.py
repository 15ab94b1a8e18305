"""The tuned convolution and pooling kernels against their references."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dezero.kernels import convolution, pooling
from dezero.kernels.dispatch import load_tuned
from dezero.kernels.windows import count_windows
from tests.cases.case import normal

needs_numba = pytest.mark.skipif(not load_tuned("cpu"), reason="needs Numba")
both_widths = pytest.mark.parametrize("dtype", [np.float32, np.float64])

LAYOUTS = [
    lambda x: x,
    lambda x: x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2),
    lambda x: np.repeat(x[..., ::-1], 2, axis=1)[:, ::2, :, ::-1],
    lambda x: np.broadcast_to(x[:1], x.shape),
]


def random_problem(seed):
    """The shapes of the images and the filters, and the settings."""
    rng = np.random.default_rng(seed)
    kernel, stride, pad, dilation = (
        tuple(rng.integers(low, high, 2).tolist()) for low, high in ((1, 5), (1, 4), (0, 5), (1, 3))
    )
    groups = int(rng.choice([1, 1, 1, 2, 3]))
    channels, filters = rng.choice([1, 3, 8, 13, 16, 24, 35], 2).tolist()
    images = (int(rng.integers(1, 4)), channels * groups, *rng.integers(7, 12, 2).tolist())
    return images, (filters * groups, channels, *kernel), (stride, pad, dilation, groups)


PLAIN = (1, 1), (1, 1), (1, 1), 1
PROBLEMS = [
    *map(random_problem, range(24)),
    ((9, 5, 23, 21), (19, 5, 3, 3), PLAIN),  # many windows
    ((1, 130, 3, 2), (150, 130, 3, 3), PLAIN),  # several blocks in depth and in width
    ((2, 12, 9, 9), (12, 1, 3, 3), (*PLAIN[:3], 12)),  # depthwise
    ((2, 80, 9, 9), (80, 1, 3, 2), ((2, 1), (1, 1), (1, 2), 80)),
    ((1, 4, 1, 1), (1, 4, 1, 1), ((3, 3), (0, 0), (1, 1), 1)),
]


def calls(problem, dtype, layout=LAYOUTS[0]):
    """The three kernels, each with its arguments."""
    images, filters, settings = problem
    maps = (images[0], filters[0], *count_windows(images[2:], filters[2:], *settings[:3]))
    x, W, gy = (layout(normal(*shape).astype(dtype)) for shape in (images, filters, maps))
    bias, image_bias = (normal(2 * n).astype(dtype)[::2] for n in (filters[0], images[1]))
    return [
        (convolution.conv2d, (x, W, bias, *settings)),
        (convolution.deconv2d, (gy, W, image_bias, images[2:], *settings)),
        (convolution.conv2d_backward_weight, (gy, x, filters[2:], *settings)),
        (convolution.sum_channels, (LAYOUTS[1](gy),)),
    ]


def assert_matches_reference(kernel, args):
    result = kernel.tuned["cpu"](*args)
    if result is NotImplemented:
        assert kernel is convolution.deconv2d and args[1].shape[1] < 4
        return
    with np.errstate(invalid="ignore"):
        expected = kernel.reference(*args)
    assert result.dtype == expected.dtype and result.shape == expected.shape
    assert_allclose(result, expected, atol=5000 * np.finfo(result.dtype).eps, rtol=0)


@needs_numba
@both_widths
@pytest.mark.parametrize("i", range(len(PROBLEMS)))
def test_convolution(i, dtype):
    for kernel, args in calls(PROBLEMS[i], dtype, LAYOUTS[i % len(LAYOUTS)]):
        assert_matches_reference(kernel, args)


@needs_numba
@pytest.mark.parametrize("threads", [2, 3, 7])
def test_work_is_cut_for_any_number_of_threads(threads, monkeypatch):
    monkeypatch.setattr("dezero.kernels.cpu.indexed._threads", lambda products: threads)
    for problem in PROBLEMS[-8:]:
        for kernel, args in calls(problem, np.float32):
            assert_matches_reference(kernel, args)


@needs_numba
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_values_spread_as_in_the_reference(value):
    for problem in PROBLEMS[:6]:
        for kernel, args in calls(problem, np.float32):
            args[0][0, -1, 0, 0] = value
            assert_matches_reference(kernel, args)


@needs_numba
def test_unsuitable_arrays_are_left_to_the_reference():
    (conv, (x, W, *rest)), (deconv, (gy, _, *others)), *_ = calls(PROBLEMS[0], np.float32)
    assert conv.tuned["cpu"](x.astype(np.uint8), W, *rest) is NotImplemented
    assert conv.tuned["cpu"](x, W.astype(np.float64), *rest) is NotImplemented
    assert deconv.tuned["cpu"](gy, W * np.inf, *others) is NotImplemented


@pytest.mark.parametrize("tuned", [False, pytest.param(True, marks=needs_numba)])
def test_the_patches_of_a_large_batch_are_never_held(tuned):
    problem = (200, 8, 24, 24), (8, 8, 5, 5), ((1, 1), (2, 2), (1, 1), 1)
    for kernel, args in calls(problem, np.float32)[:3]:
        run = kernel.tuned["cpu"] if tuned else kernel.reference
        if tuned:
            run(*args)  # compiling takes memory too
        tracemalloc.start()
        run(*args)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 5 * args[0].nbytes  # the patches are 25 times the images


def test_the_reference_gives_the_same_in_small_batches(monkeypatch):
    problem = calls(PROBLEMS[-5], np.float64)
    expected = [kernel.reference(*args) for kernel, args in problem]
    monkeypatch.setitem(convolution._PATCH_ELEMENTS, "numpy", 50_000)
    for (kernel, args), whole in zip(problem, expected, strict=True):
        assert_allclose(kernel.reference(*args), whole, atol=1e-10)


@needs_numba
@both_widths
@pytest.mark.parametrize("channels", [1, 8, 21])
@pytest.mark.parametrize(
    "settings", [((2, 2), (2, 2), (0, 0)), ((3, 2), (2, 1), (1, 1)), ((2, 5), (3, 2), (1, 4))]
)
def test_max_pooling_with_ties_and_non_finite_values(settings, channels, dtype):
    values = np.array([-np.inf, -1, 0, 2, np.inf, np.nan], dtype)
    images = np.random.choice(values, (3, channels, 9, 7), p=[0.4, 0.2, 0.2, 0.1, 0.05, 0.05])
    for layout in LAYOUTS:
        x = layout(images)
        y, winners = pooling.max_pool.tuned["cpu"](x, *settings)
        expected = pooling.max_pool.reference(x, *settings)
        assert_array_equal(y, expected[0], strict=True)
        assert_array_equal(winners, expected[1], strict=True)
        assert_array_equal(pooling.pick(x, winners, *settings), y)
        gy = normal(*y.shape).astype(dtype)
        gy[0, 0, 0, 0] = np.inf
        assert_matches_reference(pooling.unpick, (layout(gy), expected[1], (9, 7), *settings))
