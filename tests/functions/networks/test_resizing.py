"""Interpolation, adaptive and 1-d pooling, named padding and the 1-d transposed convolution."""

import itertools

import numpy as np
import pytest

import dezero.functions as F
import dezero.layers as L
from dezero import Variable
from dezero.kernels import resizing
from tests.cases.case import normal
from tests.helpers import close
from tests.kernels.compare import assert_tuned_matches, needs_native, randn
from tests.peers import assert_matches_torch


@pytest.fixture
def theirs():
    return pytest.importorskip("torch").nn.functional


@pytest.mark.parametrize(
    ("mode", "shape"),
    [
        ("nearest", (2, 2, 5, 7)),
        ("linear", (2, 2, 7)),
        ("bilinear", (2, 2, 5, 7)),
        ("bilinear", (1, 1, 2, 2)),
        ("trilinear", (1, 2, 3, 4, 5)),
        ("bicubic", (2, 2, 5, 7)),
        ("area", (2, 2, 5, 7)),
    ],
)
def test_interpolate_matches_torch(theirs, mode, shape):
    sizes = [{"size": 1}, {"size": (9, 3, 4)[: len(shape) - 2]}]
    scales = [{"scale_factor": scale} for scale in (2, 0.6, 1.7)]
    corners = [{}] if mode in ("nearest", "area") else [{}, {"align_corners": True}]
    for size, align in itertools.product(sizes + scales, corners):
        options = {"mode": mode, **size, **align}
        assert_matches_torch(
            lambda x, options=options: F.interpolate(x, **options),
            lambda x, options=options: theirs.interpolate(x, **options),
            normal(*shape),
        )


def test_nearest_picks_the_pixels_that_torch_picks(theirs):
    torch = pytest.importorskip("torch")
    for old, new in itertools.product([2, 6, 14, 26, 45], range(1, 100)):
        x = np.arange(old, dtype=np.float32).reshape(1, 1, old)
        close(F.interpolate(x, new), theirs.interpolate(torch.tensor(x), new).numpy())


def test_nearest_keeps_masks_and_other_modes_make_floats():
    mask = np.array([[[0, 3]]], np.uint8)
    assert F.interpolate(mask, 3).dtype == np.uint8
    close(F.interpolate(mask, 3, mode="linear"), [[[0, 1.5, 3]]])


def test_nan_reaches_only_the_pixels_that_use_it():
    x = Variable(np.array([[[np.nan, 1, 2, 3]]]))
    close(F.interpolate(x, 7, mode="linear", align_corners=True)[0, 0, 2:], [1, 1.5, 2, 2.5, 3])
    (F.interpolate(x, 2) ** 2).backward()
    close(x.grad, [[[np.nan, 0, 4, 0]]])


@needs_native
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic", "area"])
def test_native_code_takes_any_layout(mode):
    last = randn(np.float32, 2, 5, 6, 40).transpose(0, 3, 1, 2)
    for x in (last, last[:, 3:22], last[:1, :, ::-1, :1], np.ascontiguousarray(last)):
        for kernel in (resizing.resize, resizing.resize_backward):
            assert_tuned_matches(kernel, x, (11, 4), mode, None, False)
    assert F.interpolate(last, 30).data.strides[1] == last.itemsize


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((2, 3, 7), 3),
        ((2, 3, 4), 6),
        ((2, 2, 6, 7), (3, 4)),
        ((2, 2, 5, 4), 1),
        ((1, 2, 9, 8), (None, 4)),
    ],
)
def test_adaptive_pooling_matches_torch(theirs, shape, size):
    for ours, name in [(F.adaptive_pooling, "max"), (F.adaptive_average_pooling, "avg")]:
        peer = getattr(theirs, f"adaptive_{name}_pool{len(shape) - 2}d")
        x = normal(*shape).round()  # with ties
        assert_matches_torch(lambda x, f=ours: f(x, size), lambda x, f=peer: f(x, size), x)


@pytest.mark.parametrize("settings", [(2, 2, 0), (3, 1, 1), (4, 3, 2)])
def test_pooling1d_matches_torch(theirs, settings):
    for pair in [(F.pooling1d, theirs.max_pool1d), (F.average_pooling1d, theirs.avg_pool1d)]:
        assert_matches_torch(*[lambda x, f=f: f(x, *settings) for f in pair], normal(2, 3, 9))


@pytest.mark.parametrize(
    ("kernel", "stride", "margins"), [(3, 1, (1, 1)), (4, 1, (1, 2)), (3, 2, (0, 1))]
)
def test_pooling_with_same_padding(theirs, kernel, stride, margins):
    for ours, peer, fill in [
        (F.pooling1d, theirs.max_pool1d, -np.inf),
        (F.average_pooling1d, theirs.avg_pool1d, 0),
    ]:
        assert_matches_torch(
            lambda x, f=ours: f(x, kernel, stride, "same"),
            lambda x, f=peer, fill=fill: f(theirs.pad(x, margins, value=fill), kernel, stride),
            normal(2, 3, 6) - 3,
        )


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("kernel", "dilation"), [((3, 5), 1), ((2, 3), 1), ((4, 2), (1, 3))])
@pytest.mark.parametrize("pad", ["same", "valid"])
def test_named_padding_matches_torch(theirs, kernel, dilation, pad):
    assert_matches_torch(
        lambda x, W, b: F.conv2d(x, W, b, 1, pad, dilation, 2),
        lambda x, W, b: theirs.conv2d(x, W, b, 1, pad, dilation, 2),
        *(normal(2, 4, 5, 6), normal(2, 2, *kernel), normal(2)),
    )


@pytest.mark.parametrize(("kernel", "stride"), [(1, 2), (3, 2), (4, 2), (2, 3), (5, 1)])
@pytest.mark.parametrize("length", [6, 7])
def test_same_padding_divides_by_the_stride_and_deconv_is_its_transpose(kernel, stride, length):
    x, W = Variable(normal(2, 3, length)), normal(4, 3, kernel)
    y = F.conv1d(x, W, None, stride, "same")
    assert y.shape == (2, 4, -(-length // stride))
    (y * y / 2).backward()
    close(F.deconv1d(y, W, None, stride, "same", outsize=length), x.grad.data)
    assert L.Deconv1d(5, kernel, stride=stride, pad="same")(x).shape == (2, 5, length * stride)


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (1, 4), (2, 2)])
def test_causal_convolution_matches_torch(theirs, stride, dilation):
    assert_matches_torch(
        lambda x, W: F.conv1d(x, W, None, stride, "causal", dilation),
        lambda x, W: theirs.conv1d(theirs.pad(x, (2 * dilation, 0)), W, None, stride, 0, dilation),
        *(normal(2, 3, 6), normal(4, 3, 3)),
    )
    assert L.Conv1d(2, 3, pad="causal", dilation=dilation)(normal(2, 3, 6)).shape == (2, 2, 6)


def test_deconv1d_matches_torch(theirs):
    assert_matches_torch(
        lambda x, W, b: F.deconv1d(x, W, b, 2, 1, outsize=12, dilation=2, groups=2),
        lambda x, W, b: theirs.conv_transpose1d(x, W, b, 2, 1, 1, groups=2, dilation=2),
        *(normal(2, 4, 5), normal(4, 3, 3), normal(6)),
    )


IMAGES = np.zeros((1, 1, 4, 4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.interpolate(IMAGES), "either size or scale_factor"),
        (lambda: F.interpolate(IMAGES, 2, 2), "either size or scale_factor"),
        (lambda: F.interpolate(IMAGES, scale_factor=10**9), "more than"),
        (lambda: F.interpolate(IMAGES, 2.5), "positive integer"),
        (lambda: F.interpolate(IMAGES, IMAGES.shape), "or 2 of them"),
        (lambda: F.interpolate(IMAGES, scale_factor=np.inf), "positive number"),
        (lambda: F.interpolate(IMAGES, scale_factor=0.1), "no pixel"),
        (lambda: F.interpolate(IMAGES, 2, mode="lanczos"), "bicubic"),
        (lambda: F.interpolate(IMAGES[0], 2, mode="bilinear"), "2 more axes"),
        (lambda: F.interpolate(IMAGES, 2, align_corners=True), "align_corners"),
        (lambda: F.adaptive_pooling(IMAGES[0, 0], 2), r"\(N, C, L\)"),
        (lambda: F.pooling1d(IMAGES, 2), r"pooling1d: needs x \(N, C, L\)"),
        (lambda: F.conv2d(IMAGES, IMAGES, pad="causal"), "'same', 'valid'"),
        (lambda: L.Conv1d(1, 3, pad="full"), "'causal'"),
        (lambda: F.deconv2d(IMAGES, IMAGES, None, 2, "same", outsize=9), "rounded up"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
