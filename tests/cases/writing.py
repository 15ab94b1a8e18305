"""Rows for writes into arrays."""

import numpy as np

from tests.cases.case import Case, normal


def written(write):
    def f(x, v, *indices):
        # Every input takes part, so that under vmap y is a batch if any of them is.
        y = x * sum((index.astype(v.dtype) for index in indices), v)
        view = y[::-1]
        write(y, v, *indices)
        return y, view * y[0, 0]

    return f


def assign(y, v, index):
    y[index] = v


WRITES = {
    "assign to slices": lambda y, v: assign(y, v, np.s_[::-2, :]),
    "assign through a view": lambda y, v: assign(y.T[1:], v, 0),
    "fill": lambda y, v: y.fill(v[1]),
    "copyto": lambda y, v: np.copyto(y, v),
    "put": lambda y, v: np.put(y, [0, -1, 4], v),
    "putmask": lambda y, v: np.putmask(y, y > 0.5, v),
    "fill_diagonal": lambda y, v: np.fill_diagonal(y, v),
    "out=": lambda y, v: np.multiply(y, v, out=y),
}
WITH_INDICES = {
    "assign to repeated rows": assign,
    "add.at": lambda y, v, index: np.add.at(y, index, v),
    "put_along_axis": lambda y, v, index: np.put_along_axis(y, index[None], v, 0),
}

CASES = [
    *(Case(name, written(f), normal(3, 3), normal(3)) for name, f in WRITES.items()),
    *(
        Case(name, written(f), normal(3, 3), normal(3), np.array([2, 0, 2]))
        for name, f in WITH_INDICES.items()
    ),
]
