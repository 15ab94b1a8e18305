"""The halves of an LSTM's step."""

import numpy as np

import dezero.functions as F
from dezero.functions.recurrent import Gates
from tests.cases.activation import expit
from tests.cases.case import Case, normal


def cell(z, c):
    c = expit(z[0]) * c + expit(z[1]) * np.tanh(z[3])
    return expit(z[2]) * np.tanh(c), c


CASES = [
    Case("lstm_cell", F.lstm_cell, normal(4, 2, 3), normal(2, 3), reference=cell),
    Case("lstm_cell empty", F.lstm_cell, normal(4, 0, 3), normal(0, 3), reference=cell),
    Case(
        "lstm_cell with h dropped",
        lambda z, c: F.lstm_cell(z, c)[1],
        normal(4, 2, 3),
        normal(2, 3),
        reference=lambda z, c: cell(z, c)[1],
    ),
    Case(
        "gates",
        lambda x, h, Wx, b, Wh: Gates()(x, h, Wx, b, Wh, 2 * Wx, -b, Wh.T),
        *[normal(*shape) for shape in [(4, 2), (4, 3), (2, 3), (3,), (3, 3)]],
        reference=lambda x, h, Wx, b, Wh: np.stack(
            [x @ Wx + b + h @ Wh, x @ (2 * Wx) - b + h @ Wh.T]
        ),
    ),
]
