"""Behaviour of the book's package on which its programs rely."""

import numpy as np
import pytest

import dezero.functions as F
import dezero.layers as L
from dezero import Function, optimizers, utils
from tests.helpers import close, gradient, holder, param, var


def test_an_array_is_seeded_with_ones():
    x = var([[1, 2]])
    close(gradient(x**3, x), [[3, 12]])


def test_only_leaves_keep_a_gradient_unless_asked():
    middle = var(2) * 5
    y = middle * 4
    y.backward()
    assert middle.grad is y.grad is None
    y.backward(retain_grad=True)
    assert (middle.grad.item(), y.grad.item()) == (4, 1)


def test_a_graph_is_drawn_after_backward_and_a_leaf_alone():
    y = F.sin(var(1))
    y.backward()
    assert "Sin" in utils.get_dot_graph(y)
    assert utils.get_dot_graph(var(1)).startswith("digraph")


def test_newtons_method_on_a_scalar():
    x = var(3)
    for _ in range(8):
        slope = gradient(x**3 - 12 * x, x, create_graph=True)
        x.data -= slope.data / gradient(slope, x).data
    close(x, 2)
    assert type(x.data) is np.ndarray


def test_an_intermediate_value_may_be_released():
    W = var([[1], [1]])
    product = F.matmul(var([[4, 5]]), W)
    y = product + 1
    product.data = None
    close(gradient(y, W), [[4], [5]])


def test_augmented_assignment_makes_a_new_variable():
    first = total = var(2)
    total *= 3
    assert (first.item(), total.item()) == (2, 6)


def test_a_backward_may_mix_in_raw_arrays_and_return_one():
    class Exp(Function):
        def forward(self, x):
            return np.exp(x)

        def backward(self, gy):
            return np.exp(self.inputs[0].data) * gy.data

    x = var(1)
    close(gradient(Exp()(x), x), np.e)


def test_weights_are_drawn_at_the_first_call():
    layer = L.Linear(3)
    np.random.seed(5)
    layer(np.ones((1, 4)))
    close(layer.W, np.random.RandomState(5).randn(4, 3) / 2)


def test_an_rnn_told_its_input_size_takes_a_second_step():
    rnn, x = L.RNN(5, in_size=2), np.ones((1, 2))
    rnn(x)
    assert (rnn(x).shape, rnn.h2h.W.shape) == ((1, 5), (5, 5))


def test_a_hook_may_freeze_one_parameter():
    a, b = param(2), param(3)
    (a * b).backward()
    sgd = optimizers.SGD(1).setup(holder(a=a, b=b))
    sgd.add_hook(optimizers.FreezeParam(b))
    sgd.update()
    assert (a.item(), b.item()) == (-1, 3)


def test_a_picture_is_written_under_the_name_given(tmp_path):
    pytest.importorskip("pygraphviz")
    utils.plot_dot_graph(F.sin(var(1)), to_file=str(tmp_path / "two words.png"))
    assert [path.name for path in tmp_path.iterdir()] == ["two words.png"]
