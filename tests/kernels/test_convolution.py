"""The native convolution and pooling kernels against their references."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dezero
from dezero.kernels import convolution, pooling
from dezero.kernels.windows import count_windows
from tests.kernels.compare import both_widths, needs_native, randn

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
    if seed % 4 == 3:  # depthwise
        groups, channels, filters = int(rng.integers(2, 90)), 1, 1
    images = (int(rng.integers(1, 4)), channels * groups, *rng.integers(7, 12, 2).tolist())
    return images, (filters * groups, channels, *kernel), (stride, pad, dilation, groups)


def square(images, filters, size, stride=1, pad=0, groups=1):
    settings = (stride, stride), (pad, pad), (1, 1), groups
    return images, (filters, images[1] // groups, size, size), settings


WINOGRAD = [
    square((2, 16, 8, 8), 16, 3, pad=1),
    square((3, 21, 13, 10), 19, 3),  # the last vector overlaps the one before
    square((1, 193, 9, 11), 70, 3, pad=3),  # several blocks of channels
    square((5, 24, 30, 27), 33, 3, pad=1),  # several blocks of patches
]
LARGE = [
    square((2, 9, 5, 5), 9, 2, stride=10**9, groups=9),
    square((9, 5, 23, 21), 19, 3, pad=1),  # many windows
    square((1, 130, 3, 2), 150, 3, pad=1),  # several blocks in depth and in width
    square((2, 128, 9, 9), 40, 3, stride=2, pad=1),  # a gap after each padded pixel
    square((4, 300, 15, 14), 24, 1),
    square((4, 24, 30, 28), 40, 1, stride=2),
    square((3, 76, 20, 20), 76, 3, pad=1, groups=76),
    *WINOGRAD,
]
PROBLEMS = [*map(random_problem, range(28)), square((1, 4, 1, 1), 1, 1, stride=3), *LARGE]


def calls(problem, dtype, layout=LAYOUTS[0]):
    """The four kernels, each with its arguments."""
    images, filters, settings = problem
    maps = (images[0], filters[0], *count_windows(images[2:], filters[2:], *settings[:3]))
    x, W, gy = (layout(randn(dtype, *shape)) for shape in (images, filters, maps))
    bias, image_bias = (randn(dtype, 2 * n)[::2] for n in (filters[0], images[1]))
    return [
        (convolution.conv2d, (x, W, bias, *settings)),
        (convolution.deconv2d, (gy, W, image_bias, images[2:], *settings)),
        (convolution.conv2d_backward_weight, (gy, x, filters[2:], *settings)),
        (convolution.conv2d_fused, (x, W, bias[::-1], bias, gy, -9.0, 30.0, *settings)),
    ]


def in_float64(kernel, args):
    wide = [x.astype(float) if isinstance(x, np.ndarray) and x.itemsize > 1 else x for x in args]
    with np.errstate(invalid="ignore"):
        return kernel.reference(*wide)


def assert_matches_reference(kernel, args, ulps=200):
    """Within so many `ulps` of the largest value, beside the reference in float64."""
    result, expected = kernel.tuned["cpu"](*args), in_float64(kernel, args)
    assert result.dtype == args[0].dtype and result.shape == expected.shape
    eps = float(dezero.dtypes.finfo(result.dtype).eps)
    error = eps * ulps * abs(expected[np.isfinite(expected)]).max(initial=0)
    assert_allclose(result.astype(float), expected, atol=error, rtol=0)


@needs_native
@both_widths
@pytest.mark.parametrize("i", range(len(PROBLEMS)))
def test_convolution(i, dtype):
    for kernel, args in calls(PROBLEMS[i], dtype, LAYOUTS[i % len(LAYOUTS)]):
        assert_matches_reference(kernel, args)


@needs_native
@pytest.mark.parametrize("count", [1, 3, 16])
def test_work_is_cut_for_any_number_of_threads(count, threads):
    threads(count)
    for problem in LARGE:
        for kernel, args in calls(problem, np.float32):
            assert_matches_reference(kernel, args)


@needs_native
@pytest.mark.parametrize("problem", WINOGRAD)
def test_winograd_serves_and_rounds_little(problem, monkeypatch):
    for name in ("convolve", "deconvolve", "weight_gradient"):
        monkeypatch.delattr(f"dezero.codegen.cpu.convolution.direct.{name}")
    for kernel, args in calls(problem, np.float32)[:3]:
        assert_matches_reference(kernel, args, ulps=40)


@needs_native
@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_half_precision_is_rounded_once(name):
    dtype = getattr(np if name == "float16" else pytest.importorskip("ml_dtypes"), name)
    for problem in PROBLEMS[2], PROBLEMS[3], WINOGRAD[-1]:
        for kernel, args in calls(problem, dtype):
            assert_matches_reference(kernel, args, ulps=0.51)


@needs_native
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_values_spread_as_in_the_reference(value):
    for problem in [*PROBLEMS[:3], *PROBLEMS[4:7]]:
        for kernel, args in calls(problem, np.float32):
            args[0][0, -1, 0, 0] = value
            assert_matches_reference(kernel, args)
    for i, j in np.ndindex(6, 6):  # each pixel of one patch
        for kernel, args in calls(WINOGRAD[0], np.float32):
            args[0][1, -1, i, j] = value
            assert_matches_reference(kernel, args)


@needs_native
def test_unsuitable_arrays_are_left_to_the_reference():
    (conv, (x, W, *rest)), (deconv, (gy, _, *others)), *_ = calls(WINOGRAD[0], np.float32)
    assert conv.tuned["cpu"](x.astype(np.uint8), W, *rest) is NotImplemented
    assert conv.tuned["cpu"](x, W.astype(np.float64), *rest) is NotImplemented
    assert conv.tuned["cpu"](x[:0], W, *rest) is NotImplemented
    assert deconv.tuned["cpu"](gy, W * np.inf, *others) is NotImplemented


@needs_native
def test_new_sizes_compile_nothing(monkeypatch):
    for problem in LARGE:
        if problem is LARGE[-3]:
            monkeypatch.delattr("dezero.codegen.cpu.launch.Library")
        for kernel, args in calls(problem, np.float32):
            kernel.tuned["cpu"](*args)


@pytest.mark.parametrize("tuned", [False, pytest.param(True, marks=needs_native)])
def test_the_patches_of_a_large_batch_are_never_held(tuned):
    for kernel, args in calls(square((200, 8, 24, 24), 8, 5, pad=2), np.float32)[:3]:
        run = kernel.tuned["cpu"] if tuned else kernel.reference
        if tuned:
            run(*args)  # compiling takes memory too
        tracemalloc.start()
        run(*args)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 5 * args[0].nbytes  # the patches are 25 times the images


def test_the_reference_gives_the_same_in_small_batches(monkeypatch):
    problem = calls(LARGE[1], np.float64)
    expected = [kernel.reference(*args) for kernel, args in problem]
    monkeypatch.setitem(convolution._PATCH_ELEMENTS, "numpy", 50_000)
    for (kernel, args), whole in zip(problem, expected, strict=True):
        assert_allclose(kernel.reference(*args), whole, atol=1e-10)


pooling_settings = pytest.mark.parametrize(
    "settings", [((2, 2), (2, 2), (0, 0)), ((3, 2), (2, 1), (1, 1)), ((2, 5), (3, 2), (1, 4))]
)


@needs_native
@both_widths
@pytest.mark.parametrize("channels", [1, 8, 85])
@pooling_settings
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
        gy = randn(dtype, *y.shape)
        gy[0, 0, 0, 0] = np.inf
        assert_matches_reference(pooling.unpick, (layout(gy), expected[1], (9, 7), *settings))


@needs_native
@both_widths
@pooling_settings
def test_average_pooling(settings, dtype):
    for layout in LAYOUTS:
        x = layout(randn(dtype, 2, 43, 9, 7))
        gy = layout(randn(dtype, 2, 43, *count_windows((9, 7), *settings)))
        assert_matches_reference(pooling.average_pool, (x, *settings), ulps=4)
        assert_matches_reference(pooling.average_unpool, (gy, (9, 7), *settings), ulps=4)
