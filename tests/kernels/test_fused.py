"""The kernels that are generated from their references, against those references."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dezero.kernels import (
    activation,
    arithmetic,
    error_function,
    indexing,
    normalization,
    reduction,
    smooth_relu,
    softmax,
    updates,
)
from dezero.kernels.dispatch import LARGE, fused_kernel, load_tuned, registry, tuned_version
from tests.kernels.compare import assert_tuned_matches, both_widths, randn

pytestmark = pytest.mark.skipif(not load_tuned("cpu"), reason="needs the extra 'fast'")
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, 1e30, -1e30, 1e-30, 9.0, -9.0, 90.0, -90.0, 6.0]

# Each with the number of its arrays, and its settings.
ELEMENTWISE = [
    (activation.sigmoid, 1), (activation.sigmoid_backward, 2), (activation.tanh_backward, 2),
    (activation.tanh_double_backward, 3),
    (activation.softplus, 1), (activation.relu, 1), (activation.relu_backward, 2),
    (activation.leaky_relu, 1, 0.2), (activation.leaky_relu_backward, 2, 0.2),
    (activation.clip, 1, 0.0, 6.0), (activation.clip_backward, 2, None, 6),
    (error_function.erf, 1), (error_function.erfc, 1),
    (smooth_relu.gelu, 1), (smooth_relu.gelu_backward, 2),
    (smooth_relu.swish, 1, 1.0, 0.0), (smooth_relu.swish_backward, 2, 1.0, 0.0),
    (smooth_relu.swish, 1, 1.6, 0.07), (smooth_relu.swish_backward, 2, 1.6, 0.07),
]  # fmt: skip


@pytest.fixture
def compilations(monkeypatch):
    """A list that grows whenever machine code is made or loaded."""
    from dezero.codegen.cpu.library import Library

    made, load = [], Library.__init__
    monkeypatch.setattr(Library, "__init__", lambda *args: made.append(args[1]) or load(*args))
    return made


@pytest.mark.parametrize(
    "dtype, row",
    [*[("f4", row) for row in ELEMENTWISE], *[("f8", row) for row in ELEMENTWISE[::3]]],
    ids=lambda x: x if isinstance(x, str) else x[0].__name__,
)
def test_elementwise(dtype, row):
    kernel, count, *settings = row
    arrays = 3 * randn(dtype, count, 37, 1001)
    assert_tuned_matches(kernel, *arrays, *settings, ulps=8)
    for special in SPECIAL:  # 37 elements fill whole vectors, and leave some over
        assert_tuned_matches(kernel, *np.full((count, 37), special, dtype), *settings, ulps=400)


def test_any_layout_and_the_result_keeps_it():
    gy, y = randn(np.float32, 2, 5, 7, 9, 11).transpose(0, 1, 4, 2, 3)
    assert assert_tuned_matches(activation.relu_backward, gy, y).strides == gy.strides
    for other in (y.copy(), y[::-1], y[0], np.broadcast_to(y[0], y.shape), y.astype(float)):
        assert_tuned_matches(activation.relu_backward, gy, other)
        assert_tuned_matches(activation.relu_backward, other, gy)


@pytest.mark.parametrize(
    "dtype, shape, axis",
    [
        ("f4", (7, 131, 65), -1),
        ("f4", (15, 3001), (1,)),
        ("f8", (3001, 15), 0),
        ("f4", (33, 7, 190), 1),
    ],
)
def test_softmax_and_its_kin(dtype, shape, axis):
    x, gy = 20 * randn(dtype, *shape) - 500, randn(dtype, *shape)
    rows = np.moveaxis(x, axis, -1)[(0,) * (x.ndim - 2)]
    rows[0, 0], rows[1, -1], rows[2], rows[3, 0] = np.nan, np.inf, -np.inf, -np.inf
    y = assert_tuned_matches(softmax.softmax, x, axis, ulps=40)
    assert_tuned_matches(softmax.softmax_backward, gy, y, axis)
    y = assert_tuned_matches(softmax.log_softmax, x, axis, ulps=8)
    assert_tuned_matches(softmax.log_softmax_backward, gy, y, axis)
    assert_tuned_matches(softmax.logsumexp, x, axis, ulps=8)


@pytest.mark.parametrize("shape", [(5001, 10), (37, 3001)])
def test_cross_entropy(shape):
    x, labels = 9 * randn(np.float32, *shape), np.random.randint(1, shape[1], size=shape[0])
    x[:, 0] = -np.inf
    loss, _ = assert_tuned_matches(softmax.cross_entropy, x, labels, ulps=8)
    assert type(loss) is np.float32
    x[-1, 1] = np.nan
    assert_tuned_matches(softmax.cross_entropy, x, labels, ulps=8)


@pytest.mark.parametrize(
    "shape, target",
    [
        ((100_003, 3), (3,)),
        ((2, 50_001), (50_001,)),
        ((9, 5, 3001), (5, 1)),
        ((2, 30_001, 5), (2, 1, 5)),
        ((70_001,), ()),
    ],
)
def test_long_sums_are_accurate_with_any_number_of_threads(shape, target, threads):
    x = randn(np.float32, *shape) + 3000
    exact = reduction.sum_to.reference(x.astype(float), target)
    assert_allclose(reduction.sum_to.reference(x, target), exact, rtol=3e-7)
    assert_allclose(y := reduction.sum_to(x, target), exact, rtol=3e-7)
    threads(5)
    assert_array_equal(reduction.sum_to(x, target), y)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_half_precision_is_computed_in_float32(name):
    dtype = np.dtype(name if name == "float16" else pytest.importorskip("ml_dtypes").bfloat16)
    x, gamma = (100 * randn(float, 37, 1001)).astype(dtype), randn(dtype, 1001)
    assert_tuned_matches(smooth_relu.gelu, x, ulps=1)
    assert_tuned_matches(softmax.softmax, x, 1, ulps=1)
    assert_tuned_matches(reduction.sum_to, x, (1001,), ulps=1)
    assert_tuned_matches(normalization.normalize, x, gamma, gamma, (1,), 1e-5, True, ulps=8)


def test_new_sizes_and_new_rates_compile_nothing(compilations):
    def step(rows, width, rate):
        x, gamma = randn(np.float32, rows, width), randn(np.float32, width)
        y, *statistics = normalization.normalize(x, gamma, gamma, (1,), rate, True)
        normalization.normalize_backward(y, x, gamma, *statistics, (1,), rate, True)
        softmax.cross_entropy(smooth_relu.gelu(x), np.zeros(rows, int))
        reduction.sum_to(x, (width,))
        updates.adam(y, x, x.copy(), x * x, rate, 0.9, 1 - rate, 1e-8)

    step(100, 400, 0.1)
    compilations.clear()
    for sizes in [(3, 20_000, 0.5), (2000, 17, 0.0), (256, 256, 1.0), (1500, 700, 0.01)]:
        step(*sizes)
    assert not compilations


@pytest.mark.parametrize("name", ["add", "subtract", "multiply"])
def test_arithmetic_on_huge_arrays_is_numpys(name):
    x = randn(np.float32, 513, 513)
    for y in (x.T, x[0], 0.1, 3, np.float64(0.1), x > 0):
        got, want = getattr(arithmetic, name)(x, y), getattr(np, name)(x, y)
        assert_array_equal(got, want, strict=True)


def test_a_reference_may_branch_on_a_float_or_need_numpy():
    branching = fused_kernel(lambda x, a: x * (a + 1) if a > 0 else -x)
    sorting = fused_kernel(lambda x: np.sort(x) + 1)
    del registry[-2:]
    x = randn(np.float32, LARGE)
    for a in (1.0, -1.0, 2.0):
        assert_tuned_matches(branching, x, a, ulps=0)
    assert_array_equal(sorting(x), np.sort(x) + 1)


def test_a_read_only_parameter_is_refused():
    p, g = np.ones((2, LARGE))
    updates.sgd(p, g, 0.5)
    p.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        updates.sgd(p, g, 0.5)
    assert_array_equal(p, 0.5)


def test_adding_at_any_index():
    ids = np.random.randint(-7, 7, 50)
    for index in [(..., ids), (slice(None), ids[:, None], ids), (ids, slice(1, 5), ids)]:
        got, want = np.ones((2, 30, 9, 7))
        values = randn(float, *got[index].shape)
        indexing.add_at(got, index, values)
        np.add.at(want, index, values)
        assert_array_equal(got, want)


@both_widths
@pytest.mark.parametrize("row", [(), (3, 5), (333,)])
def test_adding_rows(dtype, row):
    ids, values = np.random.randint(-11, 11, (31, 7)).T, randn(dtype, 7, 31, *row)
    values.flat[:2] = np.nan, np.inf
    got, want = np.ones((2, 11, *row), dtype)
    assert tuned_version(indexing.add_rows, "cpu")(values, got, ids) is None
    np.add.at(want, ids, values)
    assert_array_equal(got, want)
    with pytest.raises(IndexError):
        indexing.add_rows(np.ones((1, LARGE), dtype), np.ones((2, LARGE), dtype), np.array([2]))
