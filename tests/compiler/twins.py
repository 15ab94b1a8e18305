"""Runs one program twice, eagerly and compiled, and compares all that it yields."""

import warnings

import numpy as np
from numpy.testing import assert_allclose

import dezero
import dezero.functions as F
from dezero import Variable, trees


def batch(seed, rows=6, dtype=np.float64):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((rows, 4)).astype(dtype), rng.integers(3, size=rows)


def mlp(*middle, dtype=np.float64):
    first, last = (dezero.layers.Linear(size, dtype=dtype) for size in (5, 3))
    return dezero.models.Sequential(first, *middle, F.tanh, last)


def training_step(model, optimizer):
    optimizer.setup(model)

    def step(x, t):
        loss = F.softmax_cross_entropy(model(x), t)
        model.cleargrads()
        loss.backward()
        optimizer.update()
        return loss

    return step


def state(model):
    return [(p, p.grad) for p in model.params()]


def _snapshot(tree):
    leaves, structure = trees.flatten(tree)
    values = [x.data if isinstance(x, Variable) else x for x in leaves]
    return structure, list(map(type, leaves)), [np.array(x) for x in values]


def check(program, traces=None, rtol=1e-9):
    """`program(wrap)` is a generator that applies `wrap` to the functions to compile.

    `traces` bounds how often they are traced. That must happen at least once.
    """
    compiled = []

    def wrap(f):
        compiled.append(dezero.compile(f))
        return compiled[-1]

    runs = []
    for way in (lambda f: f, wrap):
        np.random.seed(0)
        with warnings.catch_warnings(action="error", category=UserWarning):
            runs.append([*map(_snapshot, program(way)), _snapshot(np.random.rand())])
    for (*layout, wanted), (*layout_compiled, values) in zip(*runs, strict=True):
        assert layout == layout_compiled
        for value, expected in zip(values, wanted, strict=True):
            if expected.dtype.kind in "OU":
                assert value == expected
            else:
                assert_allclose(value, expected, rtol, rtol / 100, strict=True)
    assert 1 <= sum(f.cache.traces for f in compiled) <= (traces or 100)
