"""grad, value_and_grad and vjp, on arrays, trees and Layers."""

import tracemalloc
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dezero
import dezero.layers as L
from dezero import Variable, grad, no_grad, stop_gradient, value_and_grad, vjp
from dezero.models import MLP

Point = namedtuple("Point", "x y")


@dataclass(frozen=True)
class Spring:
    stiffness: float
    rest: np.ndarray
    label: str = "spring"


class Box:
    def __init__(self, content, unit):
        self.content, self.unit = content, unit


dezero.register_tree(Box, lambda b: ([b.content], b.unit), lambda unit, xs: Box(xs[0], unit))


def test_numbers_and_arrays_give_writable_arrays_of_their_own_type():
    value, g = value_and_grad(lambda x: np.sum(x))(np.ones(3, np.float32))
    assert type(value) is type(g) is np.ndarray and g.dtype == np.float32 and g.flags.writeable
    assert grad(lambda x: x**-1)(2) == -0.25


def test_variables_give_variables_and_no_grad_attribute_is_touched():
    x, w = Variable(np.array(2.0)), Variable(np.array(5.0))
    g = grad(lambda x: w * x**3)(x)
    assert x.grad is None and w.grad is None
    g.backward()
    assert (x.grad.data, w.grad.data) == (60, 12)


def test_argnums_aux_and_keywords():
    f = grad(lambda a, b, c, scale=1: (scale * a * c, {"b": b}), (2, 0, 1), has_aux=True)
    assert f(2.0, 3.0, 5.0, scale=10) == ((20, 50, 0), {"b": 3})


def test_a_gradient_has_the_structure_of_its_argument():
    tree = {"p": Point(2.0, [3.0]), "s": Spring(5.0, np.ones(2)), "b": Box(7.0, "m"), "n": None}
    g = grad(lambda t: t["p"].x * t["p"].y[0] + t["s"].stiffness * t["b"].content)(tree)
    assert g["p"] == Point(3, [2]) and g["n"] is None
    assert g["s"].stiffness == 7 and g["s"].rest.tolist() == [0, 0]
    assert (g["b"].content, g["b"].unit) == (5, "m")


def test_the_gradient_of_a_layer_is_a_layer():
    model, x = MLP((4, 2)), np.random.randn(5, 3)
    model.norm = L.BatchNorm(2)

    def loss(m):
        return np.sum(np.sin(m.norm(m(x))))

    loss(model).backward()
    expected = {name: p.grad for name, p in model.named_params()}
    model.cleargrads()
    g = grad(loss)(model)
    assert type(g) is MLP and all(p.grad is None for p in model.params())
    for name, p in g.named_params():
        assert_allclose(p.data, 0 if expected[name] is None else expected[name].data, atol=1e-6)


def test_a_layer_that_refers_to_itself_through_a_function_gets_its_gradient():
    model = dezero.Layer()
    model.w = dezero.Parameter(np.array(3.0))
    model.scale = lambda x: model.w * x
    assert grad(lambda m: m.scale(2.0))(model).w.data == 2


def test_a_layer_without_weights_yet_gets_them_and_their_gradient():
    layer = L.Linear(2)
    g = grad(lambda m: m(np.ones((1, 3))).sum())(layer)
    assert layer.W.shape == (3, 2) and np.array_equal(g.W.data, np.ones((3, 2)))


def test_grad_works_under_no_grad_and_its_result_is_a_constant_there():
    with no_grad():
        assert grad(grad(np.sin))(1.0) == -np.sin(1.0)
        assert grad(np.sin)(Variable(np.array(1.0))).creator is None


def test_stop_gradient_holds_in_both_modes():
    def f(x):
        return x * stop_gradient({"x": x})["x"]

    assert grad(f)(3.0) == dezero.jvp(f, (3.0,), (1.0,))[1] == f(dezero.Dual(3.0)).dx == 3


def test_a_pullback_can_be_called_again_after_the_input_was_refilled():
    x = np.array(3.0)
    y, pullback = vjp(lambda x: np.sqrt(1.2 + np.sin(x)), x)
    x[...] = 0
    assert_allclose([pullback(c)[0] for c in (1.0, 2.0)], np.cos(3) / (2 * y) * np.array([1, 2]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: grad(np.sin)(np.ones(3)), r"one number, not shape \(3,\)"),
        (lambda: grad(lambda x: (x, x))(1.0), "has_aux=True"),
        (lambda: grad(np.sin, has_aux=True)(1.0), "must return a pair"),
        (lambda: grad(np.sin, 1)(1.0), "argnums is 1"),
        (lambda: grad(np.add, (0, 0))(1.0, 1.0), "twice"),
        (lambda: grad(np.sin)(1j), "complex"),
        (lambda: grad(np.sin)(object()), "register_tree"),
        (lambda: grad(np.sin)(dezero.Dual(1.0)), "use dezero.jvp"),
        (lambda: grad(lambda x: float(x))(1.0), "would drop"),
        (lambda: grad(lambda x: np.array([x, x]).sum())(np.ones(2)), "np.stack"),
        (lambda: vjp(np.sin, np.ones(3))[1](np.ones(2)), r"shape \(2,\) where \(3,\)"),
        (lambda: vjp(lambda x: {"a": x}, 1.0)[1]({"b": 1.0}), "keys"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize(
    ("product", "size"),
    [(np.multiply, (40, 40)), (np.dot, (2000,)), (lambda k, x: np.einsum("ij,ij", k, x), (2, 2))],
)
def test_a_buffer_may_be_refilled_between_uses(product, size):
    def f(x):
        buffer, total = np.empty(size), 0
        for value in (1, 2):
            buffer[:] = value
            total += product(buffer, x).sum()
        return total

    assert_allclose(grad(f)(np.ones(size)), 3)


def test_item_and_tolist_keep_the_derivative():
    def f(x):
        [[a, b]] = x.tolist()
        return a * b + (x @ x.T).item()

    x = np.array([[1.0, 2.0]])
    assert_allclose(grad(f)(x), [[4, 5]])
    assert dezero.jvp(f, (x,), (np.ones((1, 2)),))[1] == 9


def test_a_loop_over_elements_has_second_derivatives_in_linear_memory():
    x = np.ones((200, 100))
    tracemalloc.start()
    product = dezero.hvp(lambda x: sum((row**3).sum() for row in x), x, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(product, 6)
    assert peak < 40 * x.nbytes
