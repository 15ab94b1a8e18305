"""Each GPU kernel against its reference on the host, at odd sizes and with odd values.

Without a card they run in the emulator.
"""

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
    updates,
    windows,
)
from tests.gpu.compare import assert_matches, to_gpu
from tests.gpu.models import make

ODD = [np.nan, np.inf, -np.inf, 0.0, 1e30, -1e30, 90, -90]


@pytest.fixture(params=[np.float32, np.float64])
def randn(request):
    request.getfixturevalue("runs_cuda" if request.param is np.float32 else "runs_all_cuda")
    return lambda *shape: np.random.randn(*shape).astype(request.param)


def check(kernel, *args):
    """Compare on dense arrays and on ones in Fortran's order. Returns the reference's result."""
    with np.errstate(all="ignore"):
        expected = kernel.reference(*args)
    for order in "CF":
        moved = [to_gpu(x).copy(order) if type(x) is np.ndarray else x for x in args]
        assert_matches(dispatch.tuned_version(kernel, "gpu")(*moved), expected)
    return expected


@pytest.mark.parametrize(
    ("kernel", "arrays", "numbers"),
    [
        *[(k, 1, ()) for k in (activation.sigmoid, activation.softplus, activation.relu)],
        *[(k, 1, ()) for k in (error_function.erf, error_function.erfc, smooth_relu.gelu)],
        *[(k, 2, ()) for k in (activation.relu_backward, smooth_relu.gelu_backward)],
        *[(k, 2, ()) for k in (activation.sigmoid_backward, activation.tanh_backward)],
        (activation.clip, 1, (None, 2.0)),
        (activation.clip_backward, 2, (-1.0, 2.0)),
        *[(smooth_relu.swish, 1, ab) for ab in ((1, 0), (1.6, 0.07))],
        *[(smooth_relu.swish_backward, 2, ab) for ab in ((1, 0), (1.6, 0.07))],
    ],
)
def test_activations(randn, kernel, arrays, numbers):
    check(kernel, *[3 * randn(37, 11) for _ in range(arrays)], *numbers)
    for value in ODD:
        check(kernel, *[randn(2)] * (arrays - 1), 0 * randn(2) + value, *numbers)


@pytest.mark.parametrize("shape", [(1, 1), (5, 33), (300, 3), (2, 70_001)])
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


@pytest.mark.parametrize(
    ("shape", "parameters", "axes", "centered"),
    [
        ((150, 37), (37,), (1,), True),
        ((3, 9001), (9001,), (1,), False),
        ((1, 5), (5,), (1,), True),
        ((70, 2, 1001), (2, 1), (0, 2), True),
        ((9, 4, 1), (4, 1), (0, 2), True),
        ((3, 2, 4, 35), (2, 4, 1), (2, 3), True),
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
    for shape in ((1, 3, 5, 7), (1100, 2, 1, 1), (3, 2, 200, 201)):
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


def test_lstm_cell(randn):
    c, gh, gc = randn(3, 5, 33)
    terms = [randn(*shape) for shape in [c.shape, (33,), c.shape] * 4]
    kept = check(recurrent.lstm_cell_from_terms, c, *terms)[2:]
    check(recurrent.lstm_cell_backward, c, gh, gc, *kept)


@pytest.mark.parametrize(
    ("update", "states", "settings"),
    [
        (updates.sgd, 0, (0.1,)),
        (updates.momentum, 1, (0.1, 0.9)),
        (updates.rmsprop, 1, (0.1, 0.9, 0.1, 1e-8)),
        (updates.adadelta, 2, (1.0, 0.9, 1e-6)),
        (updates.adamw, 2, (0.99, 0.1, 0.9, 0.999, 1e-8)),
    ],
)
def test_updates_of_many_parameters(randn, update, states, settings):
    shapes = [(n,) for n in (700, *range(2, 8))] * 10 + [(3, 5)]
    host = [[randn(*s), randn(*s), *[randn(*s) ** 2 for _ in range(states)]] for s in shapes]
    host[-1] = [x.T for x in host[-1]]
    device = to_gpu(host)
    for arrays in (host, device):
        updates.run_all(arrays[0][0], [(update, *each, *settings) for each in arrays])
    assert_matches(device, host)


@pytest.fixture
def launches(runs_cuda, monkeypatch):
    """The source of each eager kernel that is launched."""
    from dezero.codegen.cuda import launch

    sources, compiled = [], launch.compiled
    monkeypatch.setattr(launch, "compiled", lambda *a: sources.append(a[0]) or compiled(*a))
    return sources


def test_a_row_kernel_is_one_launch_of_one_source_for_any_size(runs_cuda, launches):
    for shape in ((5, 33), (12, 700), (2, 3, 40)):
        softmax.softmax(runs_cuda.ones(shape, np.float32), -1)
    assert len(launches) == 3 and len(set(launches)) == 1


def test_updates_share_a_launch(runs_cuda, launches):
    arrays = [runs_cuda.ones(n, np.float32) for n in range(2, 22)]
    updates.run_all(arrays[0], [(updates.sgd, p, p * 2, 0.25) for p in arrays])
    assert len(launches) == 1
    assert all((p == 0.5).all() for p in arrays)


@pytest.mark.parametrize("name", ["mlp", "gpt"])
@pytest.mark.filterwarnings("error")  # as for a function that is left uncompiled
def test_compiled_training(runs_cuda, name):
    def losses(gpu):
        _, _, step, batch = make(name, gpu, dezero.optimizers.MomentumSGD(0.1))
        step = dezero.compile(step) if gpu else step
        return [step(*batch).data for _ in range(5)]

    assert_matches(losses(True), losses(False))


@pytest.mark.parametrize("shape", [(1, 3, 1), (5, 7, 33), (2, 300, 120), (9000, 2, 4)])
def test_compiled_loops_and_products(randn, shape):
    def f(x, W, b):
        e = np.exp(x / 2)
        sums = [e.sum(axis=axes) for axes in (0, 1, 2, (0, 2), None)]
        sums += [e / sums[2][..., None], e - sums[2][::-1, :, None]]  # its own row, and another
        ends = e.max(axis=1), e.min(axis=2), (x > 0).sum(axis=1), x[::-1, 1:] * 2
        return sums, ends, F.linear(x, W, b), x @ x[:, :9].swapaxes(1, 2), x.T, e[..., 0] @ x[0]

    args, compiled = (randn(*shape), randn(shape[2], 17), randn(17)), dezero.compile(f)
    for order in "CCCF":
        assert_matches(compiled(*[x.copy(order) for x in to_gpu(args)]), f(*args), slack=5)
    assert compiled.cache.traces == 1


@pytest.mark.filterwarnings("error")
def test_compiled_views_of_types_that_have_no_arithmetic(runs_cuda):
    def f(xs):
        return [(x * x).T.reshape(-1)[::2] for x in xs]

    z, compiled = np.arange(6).reshape(2, 3) + 1j, dezero.compile(f)
    xs = [z, z.astype(np.complex64), z.real.astype(np.float16)]
    for _ in range(3):
        for got, expected in zip(compiled(to_gpu(xs)), f(xs), strict=True):
            assert got.tolist() == expected.tolist()
