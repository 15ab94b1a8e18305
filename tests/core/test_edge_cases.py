"""Corners of the engine in which a gradient easily goes wrong without a sign."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dezero
import dezero.functions as F
from dezero import Function, Variable
from tests.helpers import close, gradient, var

both_paths = pytest.mark.parametrize("create_graph", [False, True])


@both_paths
def test_a_leaf_has_gradient_one_toward_itself(create_graph):
    x = var([4, 5])
    close(gradient(x, x, create_graph), [1, 1])


def test_backward_does_not_reach_behind_no_grad():
    x = var(2)
    with dezero.no_grad():
        y = F.sin(x)
    assert gradient(y, x) is None


@both_paths
def test_retained_gradients_are_not_counted_again(create_graph):
    x = var(1)
    y = -(x * 5)
    for passes in 1, 2, 3:
        y.backward(retain_grad=True, create_graph=create_graph)
        close(x.grad, -5 * passes)


@both_paths
def test_an_unused_output_has_a_gradient_of_zeros(create_graph):
    class SumAndProduct(Function):
        def forward(self, a, b):
            return a + b, a * b

        def backward(self, gs, gp):
            a, b = self.inputs
            return gs + gp * b, gs + gp * a

    a = var(2)
    total, product = SumAndProduct()(a, var(7))
    close(gradient(total, a, create_graph), 1)
    close(gradient(product, a, create_graph), 7)


@both_paths
@pytest.mark.parametrize("taken", [0, 1])
def test_none_adds_nothing_to_a_gradient(taken, create_graph):
    class Pick(Function):
        def forward(self, *xs):
            return xs[taken] * 1

        def backward(self, gy):
            return (None, gy) if taken else (gy, None)

    x = var(3)
    close(gradient(Pick()(x, x), x, create_graph), 1)


@both_paths
@pytest.mark.parametrize("wrap", [np.asarray, Variable])
@pytest.mark.parametrize("f", [lambda x: x + 0, lambda x: x.reshape(2), lambda x: x.T])
def test_a_seed_is_neither_shared_nor_passed_on_bare(f, wrap, create_graph):
    x, seed = var([0, 0]), np.array([3.0, 4.0])
    y = f(x)
    y.grad = wrap(seed)
    assert isinstance(gradient(y, x, create_graph), Variable)
    x.grad.data[:] = 0
    close(seed, [3, 4])


@pytest.mark.parametrize(
    ("pick", "make"),
    [
        (lambda x, i: x[i], np.array),
        (lambda x, i: x[i], list),
        (lambda x, i: x[i, :], np.array),
        (lambda x, i: x[np.zeros(1, int), i], np.array),
        (lambda x, i: F.embed_id(i, x), np.array),
        (F.softmax_cross_entropy, np.array),
        (lambda x, i: F.softmax_cross_entropy(x, i, label_smoothing=0.1), np.array),
    ],
)
@both_paths
def test_refilling_an_index_buffer_does_not_move_the_gradient(pick, make, create_graph):
    x = var([[1, 2], [3, 4]])
    index = make([0] * len(x))
    want = gradient(pick(x, index), x).data
    y = pick(x, index)
    index[0] = 1
    close(gradient(y, x, create_graph), want)


def test_test_mode_belongs_to_one_thread():
    with dezero.test_mode(), ThreadPoolExecutor(1) as pool:
        assert not pool.submit(F.dropout, np.ones(100)).result().data.all()


def test_a_scalar_is_not_an_empty_sequence():
    with pytest.raises(TypeError, match="0-d"):
        list(var(1))
