"""Normalisation, dropout and embeddings."""

import numpy as np

import dezero
import dezero.functions as F
from tests.cases.case import Case, elementwise, normal


def standardized(x, axes, eps):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def per_channel(y, gamma, beta):
    return np.moveaxis(np.moveaxis(y, 1, -1) * gamma + beta, -1, 1)


def batch_norm(x, gamma, beta, train):
    xp, channels = dezero.cuda.get_array_module(x), x.shape[1]
    mean, var = xp.full(channels, 0.5, x.dtype), xp.full(channels, 4.0, x.dtype)
    if train:  # made from x, so that under batching each example has statistics of its own
        mean, var = (a + 0 * x.values().sum() for a in (mean, var))
    with dezero.using_config("train", train):
        return F.batch_norm(x, gamma, beta, mean, var)


def batch_norm_reference(x, gamma, beta, train):
    y = standardized(x, (0, *range(2, x.ndim)), 2e-5) if train else (x - 0.5) / np.sqrt(4 + 2e-5)
    return per_channel(y, gamma, beta)


def group_norm_reference(x, gamma, beta):
    y = standardized(x.reshape(len(x), 2, -1), 2, 1e-5).reshape(x.shape)
    return per_channel(y, gamma, beta)


def affine(*shape):
    return normal(*shape, seed=1), normal(*shape, seed=2)


CASES = [
    *[
        Case(
            f"batch_norm {shape} train={train}",
            lambda *xs, train=train: batch_norm(*xs, train),
            normal(*shape),
            *affine(3),
            reference=lambda *xs, train=train: batch_norm_reference(*xs, train),
        )
        for shape in [(5, 3), (2, 3, 2, 2)]
        for train in (True, False)
    ],
    *[
        Case(
            f"layer_norm over {shape}",
            F.layer_norm,
            normal(2, 3, 4),
            *affine(*shape),
            reference=lambda x, g, b, axes=axes: standardized(x, axes, 1e-5) * g + b,
        )
        for shape, axes in [((4,), 2), ((3, 4), (1, 2))]
    ],
    Case("layer_norm plain", F.layer_norm, normal(5), reference=lambda x: standardized(x, 0, 1e-5)),
    Case("layer_norm empty", F.layer_norm, normal(0, 3), *affine(3), reference=lambda x, *_: x),
    Case(
        "rms_norm",
        F.rms_norm,
        normal(2, 3, 4),
        normal(4),
        reference=lambda x, g: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * g,
    ),
    Case(
        "group_norm",
        lambda x, gamma, beta: F.group_norm(x, 2, gamma, beta),
        normal(2, 4, 3),
        *affine(4),
        reference=group_norm_reference,
    ),
    *elementwise(
        "dropout",
        lambda x: F.dropout(x, 0.6),
        normal,
        reference=lambda x: x * (np.random.rand(*x.shape) > 0.6) / 0.4,
    ),
    Case(
        "embed_id",
        F.embed_id,
        np.array([[1, 0, 1], [3, 1, 0]]),
        normal(4, 2),
        reference=lambda ids, W: W[ids],
    ),
]
