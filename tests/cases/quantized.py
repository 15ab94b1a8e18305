"""Products with int8 weights."""

import numpy as np

import dezero.functions as F
from tests.cases.case import Case, normal, positive

VALUES = np.random.default_rng(0).integers(-127, 128, (2, 66), dtype=np.int8)


def linear(x, values, scales, b):
    return F.int8_linear(np.repeat(x, 22, axis=-1), values, scales / 1000, b)


def expected(x, values, scales, b):
    return np.repeat(x, 22, axis=-1) @ (values * scales[:, np.arange(66) // 64] / 1000).T + b


CASES = [
    Case(name, linear, normal(*shape), VALUES, positive(2, 2), normal(2), reference=expected)
    for name, shape in [
        ("int8_linear", (2, 2, 3)),
        ("int8_linear vector", (3,)),
        ("int8_linear empty", (0, 3)),
    ]
]
