"""Losses."""

import numpy as np

import dezero.functions as F
from tests.cases.activation import expit, softmax
from tests.cases.case import Case, normal, uniform


def squared_error(x, t):
    return ((x - t) ** 2).sum() / len(x)


def cross_entropy(x, t):
    return -np.log(softmax(x, 1))[np.arange(len(x)), t].mean()


def binary(p, t):
    return -(t * np.log(p) + (1 - t) * np.log(1 - p)).sum() / len(p)


def huber(x, t):
    d = abs(x - t)
    return np.where(d < 0.7, d * d / 2, 0.7 * (d - 0.35)).mean()


def smoothed(x, w, t):
    log_p, t = np.log(softmax(x, 1))[t != -1], t[t != -1]
    targets = 0.9 * np.eye(3)[t] + 0.1 / 3
    return -(targets * w * log_p).sum() / w[t].sum()


CASES = [
    Case(
        "l1_loss",
        F.l1_loss,
        normal(4, 2),
        normal(4, 2, seed=1),
        reference=lambda x, t: abs(x - t).mean(),
    ),
    Case(
        "huber_loss",
        lambda x, t: F.huber_loss(x, t, 0.7),
        normal(4, 2),
        normal(4, 2, seed=1),
        reference=huber,
    ),
    Case(
        "softmax_cross_entropy with options",
        lambda x, w, t: F.softmax_cross_entropy(
            x, t, ignore_index=-1, weight=w, label_smoothing=0.1
        ),
        normal(4, 3),
        uniform(0.5, 2, 3),
        np.array([0, -1, 1, 2]),
        reference=smoothed,
    ),
    *[
        Case(f.__name__, f, normal(4, 2), normal(4, 2, seed=1), reference=squared_error)
        for f in (F.mean_squared_error, F.mean_squared_error_simple)
    ],
    *[
        Case(f.__name__, f, normal(4, 3), np.array([0, 2, 1, 2]), reference=cross_entropy)
        for f in (F.softmax_cross_entropy, F.softmax_cross_entropy_simple)
    ],
    Case(
        "softmax_cross_entropy of images",
        lambda x, t: F.softmax_cross_entropy(x, t, axis=1),
        normal(2, 3, 1, 2),
        np.array([[[0, 2]], [[1, 2]]]),
        reference=lambda x, t: cross_entropy(np.moveaxis(x, 1, -1).reshape(4, 3), t.ravel()),
    ),
    Case(
        "softmax_cross_entropy with soft labels",
        lambda x, t: F.softmax_cross_entropy(x, t, axis=-1, reduction="none"),
        normal(2, 2, 3),
        uniform(0.1, 0.5, 2, 2, 3),
        reference=lambda x, t: -(t * np.log(softmax(x, -1))).sum(axis=-1),
    ),
    Case(
        "sigmoid_cross_entropy",
        F.sigmoid_cross_entropy,
        normal(4, 2),
        uniform(0.1, 0.9, 4, 2),
        reference=lambda x, t: binary(expit(x), t),
    ),
    Case(
        "binary_cross_entropy",
        F.binary_cross_entropy,
        uniform(0.1, 0.9, 4, 2, seed=1),
        uniform(0.1, 0.9, 4, 2),
        reference=binary,
    ),
]
