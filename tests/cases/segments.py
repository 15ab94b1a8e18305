"""Reductions over groups of rows."""

import numpy as np

import dezero.functions as F
from tests.cases.case import Case, normal

COUNT = 4


def by_hand(reduce, x, ids):
    rows = [x[ids == i] for i in range(COUNT)]
    return np.array([reduce(part, axis=0) if len(part) else np.zeros(2) for part in rows])


def softmax(x, ids):
    return np.exp(x) / by_hand(np.sum, np.exp(x), ids)[ids]


REFERENCES = {
    F.segment_sum: lambda *xs: by_hand(np.sum, *xs),
    F.segment_mean: lambda *xs: by_hand(np.mean, *xs),
    F.segment_max: lambda *xs: by_hand(np.max, *xs),
    F.segment_softmax: softmax,
}

CASES = [
    Case(
        f.__name__,
        lambda x, ids, f=f: f(x, ids, COUNT),
        normal(5, 2),
        np.array([2, 0, 2, 3, 2]),
        reference=reference,
    )
    for f, reference in REFERENCES.items()
]
