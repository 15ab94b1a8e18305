"""Transforms on the stand-in arrays of `dezero.compile`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero import checkpoint, grad, hessian, hvp, jacobian, jvp, vmap
from dezero.models import Sequential
from dezero.optimizers import SGD

pytestmark = pytest.mark.filterwarnings("error")  # compile warns when it falls back


def f(x):
    return np.sum(np.sin(x[1:] * x[0]) ** 2)


@dezero.custom_vjp
def sine(x):
    return np.sin(x), lambda g: (g * np.cos(x),)


TRANSFORMED = {
    "grad": grad(f),
    "jvp": lambda x: jvp(f, (x,), (x * x,))[1],
    "Dual": lambda x: f(dezero.Dual(x)).dx,
    "vmap of grad": vmap(grad(f)),
    "grad of vmap": grad(lambda x: vmap(lambda row: f(x @ row))(x).sum()),
    "indices": lambda x: vmap(grad(lambda row, i: row[i] ** 2))(x, x.argmax(axis=1)),
    "loop": vmap(lambda row: np.convolve(row, row)),
    "jacobian": jacobian(lambda x: x @ x),
    "hessian": hessian(f),
    "hvp": lambda x: hvp(f, x, x),
    "checkpoint": grad(checkpoint(f)),
    "custom rule": hessian(lambda x: f(sine(x))),
}


@pytest.mark.parametrize("name", TRANSFORMED)
def test_compiled_transforms_match_eager_ones(name):
    compiled = dezero.compile(TRANSFORMED[name])
    for x in np.random.randn(4, 3, 3):
        assert_allclose(compiled(x), TRANSFORMED[name](x), atol=1e-12)
    assert compiled.cache.traces == 1


@pytest.mark.parametrize("transform", [grad, vmap, hessian, checkpoint, lambda f: vmap(grad(f))])
def test_transforms_of_a_compiled_function(transform):
    ours = transform(dezero.compile(f))
    for x in np.random.randn(4, 3, 3):
        assert_allclose(ours(x), transform(f)(x), atol=1e-12)


def test_a_compiled_step_with_checkpointed_dropout_and_batch_norm():
    def trained(compile, wrap):
        np.random.seed(0)
        block = Sequential(L.Linear(4), L.BatchNorm(), F.dropout, L.Linear(1))
        optimizer = SGD(0.1).setup(block)

        @compile
        def step(x):
            block.cleargrads()
            np.mean(wrap(block)(x) ** 2).backward()
            optimizer.update()

        for x in np.random.randn(4, 5, 3):
            step(x)
        return [p.data for p in block.params()]

    ours = trained(dezero.compile, checkpoint)
    for p, expected in zip(ours, trained(lambda step: step, lambda f: f), strict=True):
        assert_allclose(p, expected, atol=1e-6)
