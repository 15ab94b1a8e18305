"""An LSTM's step, and whole sequences."""

import numpy as np

from dezero.functions.networks.recurrent import LSTMStep, Recurrence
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


def by_hand(cell, reverse, x, Wx, b, Wh, *rest):
    """Each sample by itself, over its own steps only."""
    state, lengths = [s.copy() for s in rest[:-1]], rest[-1]
    y = np.zeros((*x.shape[:2], len(Wh)))
    for n, length in enumerate(lengths):
        h, c = state[0][n], state[-1][n]
        for t in range(length)[:: -1 if reverse else 1]:
            u, v = (z.reshape(-1, len(h)) for z in (x[n, t] @ Wx + b[: Wx.shape[1]], h @ Wh))
            s = expit(u + v)
            if cell == "lstm":
                c[:] = s[1] * c + s[0] * np.tanh(u[2] + v[2])
                h[:] = s[3] * np.tanh(c)
            elif cell == "gru":
                h[:] = s[1] * h + (1 - s[1]) * np.tanh(u[2] + s[0] * (v[2] + b[-len(h) :]))
            else:
                h[:] = np.tanh(u + v)[0] if cell == "tanh" else np.maximum(u + v, 0)[0]
            y[n, t] = h
    return y, *state


def sequence(cell, gates, terms, states, reverse):
    shapes = [(2, 2, 3), (3, 2 * gates), (2 * terms,), (2, 2 * gates), *[(2, 2)] * states]
    return Case(
        f"{cell} sequence",
        lambda *xs: Recurrence(cell, xs[-1], reverse)(*xs[:-1]),
        *[normal(*shape, seed=seed) / 2 for seed, shape in enumerate(shapes)],
        np.array([1, 2]),
        reference=lambda *xs: by_hand(cell, reverse, *xs),
    )


CASES = [
    sequence("lstm", 4, 4, 2, reverse=False),
    sequence("gru", 3, 4, 1, reverse=True),
    sequence("tanh", 1, 1, 1, reverse=True),
    sequence("relu", 1, 1, 1, reverse=False),
    Case("lstm step", step, *inputs(4), reference=expected),
    Case("lstm step empty", step, *inputs(0), reference=expected),
    Case(
        "lstm step with h dropped",
        lambda *xs: step(*xs)[1],
        *inputs(4),
        reference=lambda *xs: expected(*xs)[1],
    ),
]
