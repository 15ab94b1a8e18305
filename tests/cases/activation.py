"""Activation functions."""

import numpy as np

import dezero.functions as F
from tests.cases.case import Case, elementwise, normal


def expit(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


CASES = [
    *elementwise("sigmoid", F.sigmoid, normal, reference=expit),
    *elementwise("sigmoid_simple", F.sigmoid_simple, normal, reference=expit),
    *elementwise("softplus", F.softplus, normal, reference=lambda x: np.logaddexp(0, x)),
    *elementwise("relu", F.relu, normal, reference=lambda x: x * (x > 0)),
    *elementwise("leaky_relu", F.leaky_relu, normal, reference=lambda x: np.maximum(x, 0.2 * x)),
    *[
        Case(
            f"{f.__name__} axis={axis}",
            lambda x, f=f, axis=axis: f(x, axis),
            normal(2, 3, 4),
            reference=lambda x, reference=reference, axis=axis: reference(x, axis),
        )
        for f, reference in [
            (F.softmax, softmax),
            (F.softmax_simple, softmax),
            (F.log_softmax, lambda x, axis: np.log(softmax(x, axis))),
            (F.logsumexp, lambda x, axis: np.log(np.exp(x).sum(axis))),
        ]
        for axis in (1, -1, (0, 2))
    ],
]
