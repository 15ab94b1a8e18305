"""Convolution, patches and pooling. The references are loops over the definitions."""

from functools import partial

import numpy as np

import dezero.functions as F
from dezero.utils import pair
from tests.cases.case import Case, normal


def windows(x, kernel_size, stride=1, pad=0, dilation=1, fill=0.0):
    """(N, C, KH, KW, OH, OW)"""
    (kh, kw), (sh, sw), (ph, pw), (dh, dw) = map(pair, (kernel_size, stride, pad, dilation))
    x = np.pad(x, [(0, 0), (0, 0), (ph, ph), (pw, pw)], constant_values=fill)
    extent = (kh - 1) * dh + 1, (kw - 1) * dw + 1
    views = np.lib.stride_tricks.sliding_window_view(x, extent, axis=(2, 3))
    return views[:, :, ::sh, ::sw, ::dh, ::dw].transpose(0, 1, 4, 5, 2, 3)


def conv(x, W, b=None, groups=1, **settings):
    parts = zip(np.split(x, groups, axis=1), np.split(W, groups), strict=True)
    ys = [np.einsum("ncijhw,ocij->nohw", windows(u, W.shape[2:], **settings), w) for u, w in parts]
    return np.concatenate(ys, axis=1) + (0 if b is None else b[:, None, None])


def transposed(f, shape, y):
    """The transpose of the linear map `f` on arrays of `shape`, applied to `y`."""
    basis = np.eye(np.prod(shape)).reshape(-1, *shape)
    return np.array([np.sum(f(unit) * y) for unit in basis]).reshape(shape)


def deconv(shape, **settings):
    def reference(x, W, b=None):
        y = transposed(lambda unit: conv(unit, W, **settings), shape, x)
        return y if b is None else y + b[:, None, None]

    return reference


def max_pool(x, **settings):
    return windows(x, fill=-np.inf, **settings).max(axis=(2, 3))


def average_pool(x, **settings):
    return windows(x, **settings).mean(axis=(2, 3))


def matrix(x, **settings):
    col = windows(x, **settings).transpose(0, 4, 5, 1, 2, 3)
    return col.reshape(np.prod(col.shape[:3]), np.prod(col.shape[3:]))


def case(name, f, reference, *shapes, **settings):
    inputs = [0.5 * normal(*shape, seed=i) for i, shape in enumerate(shapes)]
    return Case(name, partial(f, **settings), *inputs, reference=partial(reference, **settings))


UNEVEN = {"stride": (2, 1), "pad": (1, 0)}
GROUPED = {"dilation": (1, 2), "groups": 2, **UNEVEN}
IMAGES = (2, 2, 4, 3)
WINDOW = {"kernel_size": (3, 2), **UNEVEN}

CASES = [
    case("conv2d", F.conv2d, conv, IMAGES, (3, 2, 3, 2), (3,), **UNEVEN),
    case("conv2d grouped", F.conv2d, conv, (1, 4, 3, 4), (2, 2, 2, 2), **GROUPED),
    case("conv2d empty", F.conv2d, conv, (0, 2, 3, 3), (3, 2, 2, 2), (3,)),
    case("conv2d_simple", F.conv2d_simple, conv, IMAGES, (3, 2, 3, 2), (3,), **UNEVEN),
    Case(
        "conv1d",
        partial(F.conv1d, stride=2, pad=1, dilation=2),
        *(normal(2, 2, 5), normal(3, 2, 2), normal(3)),
        reference=lambda x, W, b: conv(
            x[:, :, None], W[:, :, None], b, stride=2, pad=(0, 1), dilation=2
        )[:, :, 0],
    ),
    Case(
        "deconv2d",
        partial(F.deconv2d, **UNEVEN),
        *(normal(1, 2, 2, 2), 0.5 * normal(2, 1, 3, 2), normal(1)),
        reference=deconv((1, 1, 3, 3), **UNEVEN),
    ),
    Case(
        "deconv2d grouped",
        partial(F.deconv2d, outsize=(3, 3), **GROUPED),
        *(normal(1, 4, 2, 1), 0.5 * normal(4, 1, 2, 2)),
        reference=deconv((1, 2, 3, 3), **GROUPED),
    ),
    case("im2col", F.im2col, matrix, IMAGES, **WINDOW),
    Case(
        "im2col as a tensor",
        partial(F.im2col, kernel_size=2, to_matrix=False, dilation=(2, 1)),
        normal(*IMAGES),
        reference=partial(windows, kernel_size=2, dilation=(2, 1)),
    ),
    Case(
        "col2im",
        partial(F.col2im, input_shape=(1, 1, 4, 3), **WINDOW),
        normal(4, 6),
        reference=partial(transposed, partial(matrix, **WINDOW), (1, 1, 4, 3)),
    ),
    case("pooling", F.pooling, max_pool, IMAGES, **WINDOW),
    case("pooling empty", F.pooling, max_pool, (0, 2, 4, 3), **WINDOW),
    case("pooling_simple", F.pooling_simple, max_pool, IMAGES, **WINDOW),
    case("average_pooling", F.average_pooling, average_pool, IMAGES, **WINDOW),
]
