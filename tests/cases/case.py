"""One row of the table of operations, and the inputs that rows are made from."""

import numpy as np

from dezero import Variable
from dezero.core.variable import raw


def normal(*shape, seed=0):
    """Distinct values, kept away from 0 and so from most kinks."""
    x = np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape))
    return np.asarray(x + 0.1 * np.sign(x))


def uniform(low, high, *shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).uniform(low, high, shape))


def positive(*shape, seed=0):
    return uniform(0.5, 2.0, *shape, seed=seed)


class Case:
    """`f(*inputs)` returns a Variable or several.

    Floating inputs (float64) are differentiated. Others, such as labels and masks, are passed as
    plain arrays: list them here, not in a closure, so that they follow to other devices.
    `reference` gives the expected values from arrays; by default `f` itself is run on arrays, which
    suits functions written in NumPy calls. The global generator is seeded before each call.
    """

    def __init__(self, name, f, *inputs, reference=None):
        self.name, self.f, self.inputs, self.reference = name, f, inputs, reference

    def __repr__(self):
        return self.name

    @property
    def primals(self):
        """Copies of the inputs that are differentiated."""
        return [x.copy() for x in self.inputs if x.dtype.kind == "f"]

    def run(self, *primals, place=np.copy, f=None):
        """The list of outputs for these primals. `place` moves each of the other inputs."""
        primals = iter(primals)
        args = [next(primals) if x.dtype.kind == "f" else place(x) for x in self.inputs]
        np.random.seed(0)
        ys = (f or self.f)(*args)
        return list(ys) if isinstance(ys, tuple | list) else [ys]

    def expected(self):
        ys = self.run(*self.primals, f=self.reference)
        assert not any(isinstance(y, Variable) for y in ys), "this case needs a reference"
        return ys

    def cotangents(self):
        return [normal(*np.shape(y), seed=10 + i) for i, y in enumerate(self.expected())]

    def tangents(self):
        return [normal(*x.shape, seed=20 + i) for i, x in enumerate(self.primals)]

    def scalar(self, *primals, place=np.copy):
        """The outputs reduced to one number. It is not linear, so cotangents vary with inputs."""
        pairs = zip(self.run(*primals, place=place), self.cotangents(), strict=True)
        return sum(np.sum(np.sin(y) * place(c.astype(y.dtype))) for y, c in pairs)

    def gradients(self, *arrays, create_graph=False, place=np.copy):
        """The Variables made from `arrays`, and the gradient of `scalar` toward each."""
        xs = [Variable(x) for x in arrays]
        self.scalar(*xs, place=place).backward(create_graph=create_graph)
        return xs, [Variable(np.zeros_like(raw(x))) if x.grad is None else x.grad for x in xs]


def elementwise(name, f, *domains, reference=None):
    """Cases for a matrix, a 0-d array, an empty array and, with two inputs, broadcasting."""
    layouts = {"": [(2, 3)] * 2, " 0-d": [()] * 2, " empty": [(0, 3)] * 2}
    if len(domains) == 2:
        layouts[" broadcast"] = [(2, 1, 3), (4, 1)]
    return [
        Case(
            name + label,
            f,
            *[domain(*shapes[i], seed=i) for i, domain in enumerate(domains)],
            reference=reference,
        )
        for label, shapes in layouts.items()
    ]
