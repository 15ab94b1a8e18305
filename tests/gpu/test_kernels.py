"""Each tuned GPU kernel against its reference on the host, at odd sizes and with odd values."""

import numpy as np
import pytest

import dezero
import dezero.functions as F
from dezero.kernels import (
    activation,
    attention,
    convolution,
    dispatch,
    error_function,
    normalization,
    pooling,
    recurrent,
    reduction,
    smooth_relu,
    softmax,
    windows,
)
from tests.gpu.compare import assert_matches, to_gpu

ODD = [np.nan, np.inf, -np.inf, 0.0, 1e30, -1e30, 90, -90]


@pytest.fixture(params=[np.float32, np.float64])
def randn(request, gpu):
    if not dispatch.load_tuned("gpu"):
        pytest.skip("DEZERO_FAST=0 turns the tuned kernels off")
    return lambda *shape: np.random.randn(*shape).astype(request.param)


def check(kernel, *args):
    """Compare on dense arrays and on ones in Fortran's order. Returns the reference's result."""
    with np.errstate(all="ignore"):
        expected = kernel.reference(*args)
    for order in "CF":
        moved = [to_gpu(x).copy(order) if type(x) is np.ndarray else x for x in args]
        assert_matches(kernel.tuned["gpu"](*moved), expected)
    return expected


@pytest.mark.parametrize(
    ("kernel", "arrays", "numbers"),
    [
        *[(k, 1, ()) for k in (activation.sigmoid, activation.softplus, activation.relu)],
        *[(k, 1, ()) for k in (error_function.erf, error_function.erfc, smooth_relu.gelu)],
        *[(k, 2, ()) for k in (activation.relu_backward, smooth_relu.gelu_backward)],
        *[(activation.times_quadratic, 2, abc) for abc in ((1, 0, -1), (0, 1, -1), (1, -2, 0))],
        *[(smooth_relu.swish, 1, ab) for ab in ((1, 0), (1.6, 0.07))],
        *[(smooth_relu.swish_backward, 2, ab) for ab in ((1, 0), (1.6, 0.07))],
    ],
)
def test_activations(randn, kernel, arrays, numbers):
    check(kernel, *[3 * randn(37, 11) for _ in range(arrays)], *numbers)
    for value in ODD:
        check(kernel, *[randn(1)] * (arrays - 1), 0 * randn(1) + value, *numbers)


@pytest.mark.parametrize("shape", [(1, 1), (5, 33), (2100, 3), (3, 9001)])
def test_softmax_and_cross_entropy(randn, shape):
    x, labels = 5 * randn(*shape), np.random.randint(shape[1], size=shape[0])
    y = check(softmax.softmax, x, (1,))
    check(softmax.softmax_backward, randn(*shape), y, -1)
    check(softmax.cross_entropy, x, labels)
    check(attention.masked_softmax, x, np.random.rand(*shape) > 0.6)


@pytest.mark.parametrize("value", ODD)
def test_softmax_of_odd_values(randn, value):
    x = randn(3, 4)
    x[0, 1] = x[1] = value
    check(softmax.softmax, x, 1)
    check(attention.masked_softmax, x, None)
    check(softmax.cross_entropy, x[::2], np.array([0, 3]))


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 7), (7, 3), (40, 300)])
def test_attention(randn, queries, keys, causal):
    qkv = randn(2, 3, queries, 5), randn(2, 3, keys, 5), randn(2, 3, keys, 4)
    y = check(attention.attention, *qkv, None, causal, 0.4)
    check(attention.attention_backward, randn(*y.shape), *qkv, None, causal, 0.4)


@pytest.mark.parametrize("centered", [True, False])
@pytest.mark.parametrize(
    ("shape", "parameters", "axes"),
    [
        ((1500, 37), (37,), (1,)),
        ((3, 9001), (9001,), (1,)),
        ((1, 5), (5,), (1,)),
        ((70, 5, 301), (5, 1), (0, 2)),
        ((9, 4, 1), (4, 1), (0, 2)),
        ((3, 2, 4, 35), (2, 4, 1), (2, 3)),
    ],
)
def test_normalization(randn, shape, parameters, axes, centered):
    x, gamma, beta = 10 + randn(*shape), randn(*parameters), randn(*parameters)
    _, mean, var = check(normalization.normalize, x, gamma, beta, axes, 1e-5, centered)
    settings = axes, 1e-5, centered
    check(normalization.normalize_backward, randn(*shape), x, gamma, mean, var, *settings)
    check(normalization.rescale, x, gamma, beta, mean, var, 1e-5)


def test_sums(randn):
    for shape in ((1, 1), (5, 3, 33), (40_000, 2, 3)):
        check(reduction.sum_to, randn(*shape), shape[1:])
    for shape in ((1, 3, 5, 7), (1100, 2, 1, 1), (3, 2, 100, 101)):
        check(convolution.sum_channels, randn(*shape))


GEOMETRIES = [  # kernel, stride, pad
    ((1, 1), (1, 1), (0, 0)),
    ((2, 2), (2, 2), (0, 0)),
    ((3, 3), (2, 1), (1, 1)),
    ((2, 5), (3, 4), (1, 2)),
    ((13, 9), (1, 1), (0, 0)),
]


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_pooling(randn, geometry):
    x = randn(3, 5, 13, 9).round()  # with many ties
    y = check(pooling.average_pool, x, *geometry)
    check(pooling.average_unpool, y, (13, 9), *geometry)
    x[0, 0], x[1, :, ::4, ::3] = -np.inf, np.nan
    _, winners = check(pooling.max_pool, x, *geometry)
    check(pooling.unpick, y, winners, (13, 9), *geometry)


@pytest.mark.parametrize(
    ("geometry", "dilation"), [*((g, (1, 1)) for g in GEOMETRIES), (GEOMETRIES[2], (2, 3))]
)
@pytest.mark.parametrize(("channels", "filters"), [(1, 1), (3, 4)])
def test_convolution(randn, geometry, dilation, channels, filters, monkeypatch):
    monkeypatch.setitem(convolution._PATCH_ELEMENTS, "cupy", 4000)  # so that samples take turns
    kernel, *settings = *geometry, dilation
    x, W = randn(5, channels, 13, 9), randn(filters, channels, *kernel)
    check(windows.fold, check(windows.unfold, x, kernel, *settings), (13, 9), *settings)
    y = check(convolution.conv2d, x, W, randn(filters), *settings, 1)
    check(convolution.deconv2d, y, W, randn(channels), (13, 9), *settings, 1)
    check(convolution.conv2d_backward_weight, y, x, kernel, *settings, 1)


@pytest.mark.parametrize(("rows", "features", "hidden"), [(1, 1, 1), (5, 1, 33), (31, 7, 10)])
def test_lstm(randn, rows, features, hidden):
    x, (h, c, gh, gc) = randn(rows, features), randn(4, rows, hidden)
    shapes = (features, hidden), (hidden,), (hidden, hidden)
    params = [randn(*shape) for shape in shapes * 4]
    kept = check(recurrent.lstm, x, h, c, *params)[2:]
    check(recurrent.lstm_backward, x, h, c, gh, gc, *kept, *params[2::3])


@pytest.mark.parametrize("shape", [(1, 3, 1), (5, 7, 33), (2, 700, 300), (20_000, 2, 3)])
def test_compiled_loops_and_products(randn, shape):
    def f(x, W, b):
        e = np.exp(x / 2)
        sums = [e.sum(axis=axes) for axes in (0, 1, 2, (0, 2), None)]
        ends = e.max(axis=1), e.min(axis=2), (x > 0).sum(axis=1), x[::-1, 1:] * 2
        return sums, ends, F.linear(x, W, b), x @ x[:, :9].swapaxes(1, 2), x.T, e[..., 0] @ x[0]

    args, compiled = (randn(*shape), randn(shape[2], 17), randn(17)), dezero.compile(f)
    for order in "CCCCF":
        assert_matches(compiled(*[x.copy(order) for x in to_gpu(args)]), f(*args), slack=5)
    assert compiled.cache.traces == 1
