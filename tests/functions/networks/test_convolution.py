"""Convolution and pooling: against PyTorch, on unusual input, and their errors."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dezero
import dezero.functions as F
from dezero import Variable, utils
from tests.cases.case import normal
from tests.helpers import close, gradient, var


def assert_matches_pytorch(ours, theirs, *shapes):
    """The values, the gradients, and the gradients of a penalty on those."""
    torch = pytest.importorskip("torch")
    arrays = [normal(*shape, seed=i) for i, shape in enumerate(shapes)]
    xs, tensors = [Variable(x) for x in arrays], [torch.tensor(x).requires_grad_() for x in arrays]
    y, expected = ours(*xs), theirs(torch.nn.functional)(*tensors)
    close(y, expected.detach().numpy())
    loss, their_loss = F.sum(F.sin(y)), expected.sin().sum()
    for _ in range(2):
        wanted = torch.autograd.grad(their_loss, tensors, create_graph=True)
        for create_graph in (False, True):
            found = [gradient(loss, x, create_graph) for x in xs]
            for g, h in zip(found, wanted, strict=True):
                h = h.detach().numpy()
                close(g, h, atol=1e-9 * abs(h).max())
        loss, their_loss = sum(F.sum(g * g) for g in found), sum((h * h).sum() for h in wanted)


SETTINGS = [  # stride, pad, dilation, groups
    (1, 0, 1, 1),
    (2, 1, 1, 1),
    ((3, 1), (0, 4), (1, 2), 2),
    (4, (2, 1), 2, 6),
]
SIZES = pytest.mark.parametrize("images", [(2, 6, 7, 8), (5, 48, 15, 13)], ids=["small", "large"])


@SIZES
@pytest.mark.parametrize("settings", SETTINGS)
def test_conv2d_matches_pytorch(settings, images):
    assert_matches_pytorch(
        lambda *xs: F.conv2d(*xs, *settings),
        lambda nn: lambda *xs: nn.conv2d(*xs, *settings),
        *(images, (18, images[1] // settings[-1], 3, 2), (18,)),
    )


@SIZES
@pytest.mark.parametrize("settings", SETTINGS)
def test_deconv2d_matches_pytorch(settings, images):
    stride, pad, dilation, groups = settings
    geometry = (3, 2), *map(utils.pair, settings[:3])
    extra = [s - 1 for s in utils.pair(stride)]
    outsize = np.add([*map(utils.get_deconv_outsize, images[2:], *geometry)], extra)
    assert_matches_pytorch(
        lambda *xs: F.deconv2d(*xs, stride, pad, outsize, dilation, groups),
        lambda nn: lambda *xs: nn.conv_transpose2d(*xs, stride, pad, extra, groups, dilation),
        *(images, (images[1], 18 // groups, 3, 2), (18,)),
    )


def test_conv1d_matches_pytorch():
    assert_matches_pytorch(
        lambda *xs: F.conv1d(*xs, 2, 3, 2, 2),
        lambda nn: lambda *xs: nn.conv1d(*xs, 2, 3, 2, 2),
        *((2, 4, 11), (6, 2, 3), (6,)),
    )


@SIZES
@pytest.mark.parametrize("settings", [(2, 2, 0), (3, 2, 1), ((2, 5), (1, 3), (1, 2))])
@pytest.mark.parametrize("names", [("pooling", "max_pool2d"), ("average_pooling", "avg_pool2d")])
def test_pooling_matches_pytorch(names, settings, images):
    assert_matches_pytorch(
        lambda x: getattr(F, names[0])(x, *settings),
        lambda nn: lambda x: getattr(nn, names[1])(x, *settings),
        images,
    )


@pytest.mark.parametrize("pool", [F.pooling, F.pooling_simple])
class TestMaximum:
    def test_the_first_of_equals_gets_the_gradient(self, pool):
        x = var([[[[1, 3], [3, 3]]]])
        close(gradient(pool(x, 2), x), [[[[0, 1], [0, 0]]]])

    @pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int8])
    def test_padding_never_wins(self, pool, dtype):
        lowest = -128 if dtype is np.int8 else -np.inf
        x = var([[[[-1, lowest], [-3, -4]]]], dtype)
        y = pool(x, 2, 2, 1)
        assert_array_equal(y.data, x.data, strict=True)
        close(gradient(y, x), np.ones(x.shape))

    def test_nan_wins(self, pool):
        y = pool(var([[[[1, np.nan, 3, 2]]]]), (1, 2))
        assert_array_equal(y.data, [[[[np.nan, np.nan, 3]]]])

    def test_a_window_of_over_256_taps(self, pool):
        x = Variable(np.arange(400.0).reshape(1, 1, 20, 20))
        close(gradient(pool(x, 20), x), x.data == 399)


def test_an_infinite_gradient_reaches_only_the_winner():
    x = var([[[[1, 2]]]])
    assert_array_equal(gradient(F.pooling(x, (1, 2)) * np.inf, x).data, [[[[0, np.inf]]]])


@pytest.mark.parametrize("conv", [F.conv2d, F.conv2d_simple])
def test_unsigned_images_do_not_wrap(conv):
    x = Variable(np.full((1, 1, 2, 2), 200, np.uint8))
    close(conv(x, np.full((1, 1, 2, 2), 2, np.uint8)), [[[[1600]]]])
    y = conv(x, np.full((1, 1, 2, 2), -0.5, np.float32))
    assert y.dtype == np.float32 and y.item() == -400
    close(gradient(y, x), np.full(x.shape, -0.5))


def test_sums_of_windows_do_not_overflow():
    for dtype, value in ((np.uint8, 200), (np.float16, 60000)):
        close(F.average_pooling(np.full((1, 1, 2, 2), value, dtype), 2), [[[[value]]]])
    close(F.col2im(np.full((2, 2), 200, np.uint8), (1, 1, 1, 3), (1, 2)), [[[[200, 400, 200]]]])


def test_half_precision_is_kept_but_summed_in_single():
    x, W = np.ones((5000, 1, 1, 1), np.float16), var([[[[1]]]], np.float16)
    y = F.conv2d(x, W)
    assert y.dtype == np.float16 and gradient(y, W).item() == 5000


def test_the_array_functions_take_and_give_arrays():
    from dezero.functions_conv import col2im_array, im2col_array

    x = normal(2, 3, 4, 6)
    for to_matrix, shape in ((True, (12, 12)), (False, (2, 3, 2, 2, 2, 3))):
        col = im2col_array(x, np.int64(2), [2, 2], 0, to_matrix)
        assert type(col) is np.ndarray and col.shape == shape
        assert_array_equal(col2im_array(col, x.shape, 2, 2, 0, to_matrix), x)


def test_function_classes_take_the_books_arguments():
    x, W = normal(1, 2, 4, 4), normal(2, 2, 3, 3)
    assert_allclose(
        dezero.functions_conv.Conv2d(2, 1)(x, W, None).data, F.conv2d(x, W, None, 2, 1).data
    )
    assert F.Deconv2d(2, 1, (8, 7))(x, W, None).shape == (1, 2, 8, 7)
    assert F.Col2im(x.shape, 3, 1, 0, True)(F.Im2col(3, 1, 0, True)(x)).shape == x.shape


X, W = np.ones((1, 2, 4, 4)), np.ones((3, 2, 3, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(F.conv2d, X[0, 0], W), r"Conv2d: .*\(N, C, H, W\), not \(4, 4\)"),
        (partial(F.conv2d, X.transpose(0, 2, 3, 1), W), "Put the channels on axis 1"),
        (partial(F.conv2d, X, W[0]), "W must have shape"),
        (partial(F.conv2d, X, W, np.ones(2)), r"bias must have shape \(3,\)"),
        (partial(F.conv2d, X, W, dilation=2), "does not fit"),
        (partial(F.conv2d, X, W, stride=0), "stride must be at least 1"),
        (partial(F.conv2d, X, W, pad=-1), "pad must be at least 0"),
        (partial(F.conv2d, X, W, pad="full"), "pad must be a number of zeros"),
        (partial(F.conv2d, X, W, stride=1.5), "stride: expected an integer"),
        (partial(F.conv2d, X, W, groups=2), "do not divide"),
        (partial(F.conv2d, X, W, groups=0), "groups must be"),
        (partial(F.conv1d, X, W), "conv1d"),
        (partial(F.deconv2d, X, W), "has 2 channels"),
        (partial(F.deconv2d, X, W[:2], stride=2, outsize=11), r"from \(9, 9\) to \(10, 10\)"),
        (partial(F.deconv2d, X, W[:2], pad=3), "leave no output"),
        (partial(F.pooling, X, 5), "Pooling: .*does not fit"),
        (partial(F.pooling, X, 2, 2, 2), "only padding"),
        (partial(F.average_pooling, X, (1, 2, 3)), "kernel_size"),
        (partial(F.im2col, X, 0), "at least 1"),
        (partial(F.col2im, np.ones((4, 4)), X.shape, 3), r"need columns \(4, 18\)"),
        (partial(F.col2im, np.ones((18, 4)), X.shape, 3), r"need columns \(4, 18\)"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
