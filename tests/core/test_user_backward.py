"""Functions that users write: right at every order, or an error that names them."""

from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dezero.functions as F
from dezero import Function, Variable


def make(backward, name="Cube"):
    def forward(self, x):
        self.x, self.square = x, x * x
        return x**3

    return type(name, (Function,), {"forward": forward, "backward": backward})


def two_derivatives(f):
    x = Variable(np.array([2.0]))
    f(x).backward(create_graph=True)
    first = x.grad
    assert first.data.tolist() == [12]
    x.cleargrad()
    first.backward()
    return x.grad.data.tolist()


@pytest.mark.parametrize(
    "backward",
    [
        lambda self, gy: 3 * self.inputs[0] ** 2 * gy,
        lambda self, gy: 3 * self.inputs[0].data ** 2 * gy,
        lambda self, gy: 3 * np.power(self.inputs[0].data, 2) * gy.data,
        lambda self, gy: 3 * self.x**2 * gy,
        lambda self, gy: 3 * self.outputs[0]() / self.inputs[0] * gy,
    ],
)
def test_second_derivatives_follow_values_back_into_the_graph(backward):
    assert two_derivatives(make(backward)()) == [12]


@pytest.mark.parametrize(
    "backward",
    [
        lambda self, gy: 3 * self.square * gy,
        lambda self, gy: 3 * np.asarray(self.inputs[0].data) ** 2 * gy,
        lambda self, gy: 3 * self.inputs[0].data.item() ** 2 * gy,
    ],
)
def test_what_cannot_be_followed_raises_by_name(backward):
    with pytest.raises(RuntimeError, match="Cube cannot be differentiated"):
        two_derivatives(make(backward)())


@pytest.mark.parametrize(
    ("backward", "error", "message"),
    [
        (lambda self, gy: (gy, gy), ValueError, "Cube.backward returned 2 gradients for 1"),
        (lambda self, gy: np.ones(5), ValueError, r"Cube.backward returned shape \(5,\)"),
        (lambda self, gy: "gy", TypeError, "Cube.backward returned str"),
        (Function.backward, NotImplementedError, "Cube defines no backward"),
    ],
)
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_wrong_result_is_named(backward, error, message, create_graph):
    with pytest.raises(error, match=message):
        make(backward)()(Variable(np.ones(2))).backward(create_graph=create_graph)


def test_a_backward_may_change_its_gradient_in_place():
    def backward(self, gy):
        gy.data *= 3 * self.square
        return gy

    x = Variable(np.array([2.0]))
    (make(backward)()(x) + x).backward()
    assert x.grad.data.tolist() == [13]


def test_a_subclass_may_replace_a_built_in_derivative():
    class StraightThrough(F.ReLU):
        def backward(self, gy):
            return gy

    x = Variable(np.array([-1.0, 1.0]))
    StraightThrough()(x).backward()
    assert_allclose(x.grad.data, [1, 1])


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_backward_may_leave_out_labels_and_constants(create_graph):
    class Weighted(Function):
        def forward(self, x, t):
            return x * t

        def backward(self, gy):
            return gy * self.inputs[1]

    for t in (3.0, np.array([3.0]), Variable(np.array([3]))):
        x = Variable(np.array([2.0]))
        Weighted()(x, t).backward(create_graph=create_graph)
        assert x.grad.data.tolist() == [3]
    with pytest.raises(ValueError, match="Weighted.backward returned 1 gradients for 2"):
        Weighted()(x, x).backward(create_graph=create_graph)


@pytest.mark.parametrize(
    ("keep", "read"),
    [
        (lambda k: SimpleNamespace(k=k), lambda kept: kept.k),
        (namedtuple("Kept", "k"), lambda kept: kept[0]),
        (lambda k: lambda: k, lambda kept: kept()),
        (lambda k: k, lambda kept: kept),
    ],
)
@pytest.mark.parametrize("dtype", [float, int])
def test_no_way_of_keeping_a_value_gives_a_silent_second_derivative(keep, read, dtype):
    class Cube(Function):
        def forward(self, x):
            self.kept = keep(3 * x * x)
            return x**3

        def backward(self, gy):
            return gy * read(self.kept)

    x = Variable(np.array([2], dtype))
    Cube()(x).backward(create_graph=True)
    assert x.grad.data.tolist() == [12]
    with pytest.raises(RuntimeError, match="Cube cannot be differentiated"):
        x.grad.backward()


def test_a_function_called_twice_may_keep_values_in_a_dict_and_log_to_a_list():
    class Square(Function):
        def __init__(self, log):
            self.saved, self.log = {}, log

        def forward(self, x):
            self.saved["x"] = x
            return x * x

        def backward(self, gy):
            self.log.append(gy)
            return 2 * self.saved["x"] * gy

    log, a, b = [], Variable(np.array(1.0)), Variable(np.array(5.0))
    square = Square(log)
    (square(a) + square(b)).backward()
    assert (a.grad.item(), b.grad.item(), len(log)) == (2, 10, 2)
