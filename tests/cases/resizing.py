"""Interpolation, adaptive pooling, and windows along one axis."""

import numpy as np

import dezero.functions as F
from tests.cases.case import Case, normal


def linear(x, size):
    """Along the last axis."""
    old = x.shape[-1]
    centers = (np.arange(size) + 0.5) * old / size - 0.5
    return np.apply_along_axis(lambda row: np.interp(centers, np.arange(old), row), -1, x)


def three_into_two(reduce, x):
    return np.stack([reduce(x[..., :2], axis=-1), reduce(x[..., 1:], axis=-1)], axis=-1)


def along_signals(function, x, W):
    return np.array([[function(row, W[0, 0])] for row in x[:, 0]])


CASES = [
    Case(
        "interpolate bilinear",
        lambda x: F.interpolate(x, (3, 2), mode="bilinear"),
        normal(1, 2, 2, 3),
        reference=lambda x: linear(linear(x, 2).mT, 3).mT,
    ),
    Case(
        "interpolate nearest",
        lambda x: F.interpolate(x, scale_factor=(2, 0.5)),
        normal(1, 2, 2, 4),
        reference=lambda x: x.repeat(2, axis=2)[..., ::2],
    ),
    Case(
        "adaptive_average_pooling",
        lambda x: F.adaptive_average_pooling(x, 2),
        normal(2, 2, 3),
        reference=lambda x: three_into_two(np.mean, x),
    ),
    Case(
        "adaptive_pooling",
        lambda x: F.adaptive_pooling(x, 2),
        normal(2, 2, 3),
        reference=lambda x: three_into_two(np.max, x),
    ),
    Case(
        "pooling1d",
        lambda x: F.pooling1d(x, 2),
        normal(2, 2, 3),
        reference=lambda x: three_into_two(np.max, x),
    ),
    Case(
        "conv1d causal",
        lambda x, W: F.conv1d(x, W, pad="causal"),
        normal(2, 1, 4),
        normal(1, 1, 3),
        reference=lambda x, W: along_signals(np.convolve, x, W[..., ::-1])[..., :4],
    ),
    Case(
        "deconv1d same",
        lambda x, W: F.deconv1d(x, W, pad="same"),
        normal(2, 1, 4),
        normal(1, 1, 4),
        reference=lambda x, W: along_signals(np.convolve, x, W)[..., 1:5],
    ),
]
