"""An LSTM's step."""

import numpy as np

from dezero.functions.recurrent import LSTMStep
from tests.cases.activation import expit
from tests.cases.case import Case, normal


def four_gates(Wx, b, Wh):
    return Wx, b, Wh, 2 * Wx, -b, Wh.T, -Wx, b, Wh * Wh, Wx, 3 * b, -Wh


def step(x, h, c, *params):
    return LSTMStep()(x, h, c, *four_gates(*params))


def expected(x, h, c, *params):
    params = four_gates(*params)
    f, i, o, u = (x @ params[k] + params[k + 1] + h @ params[k + 2] for k in range(0, 12, 3))
    c = expit(f) * c + expit(i) * np.tanh(u)
    return expit(o) * np.tanh(c), c


def inputs(rows):
    shapes = [(rows, 2), (rows, 3), (rows, 3), (2, 3), (3,), (3, 3)]
    return [normal(*shape, seed=seed) / 2 for seed, shape in enumerate(shapes)]


CASES = [
    Case("lstm step", step, *inputs(4), reference=expected),
    Case("lstm step empty", step, *inputs(0), reference=expected),
    Case(
        "lstm step with h dropped",
        lambda *xs: step(*xs)[1],
        *inputs(4),
        reference=lambda *xs: expected(*xs)[1],
    ),
]
