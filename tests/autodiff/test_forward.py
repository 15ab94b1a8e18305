"""jvp and Dual."""

import math
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dezero.functions as F
from dezero import Dual, Variable, grad, jvp, no_grad, vmap
from dezero.models import MLP


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: (2 * x + 3) ** 3, 1, (125, 150)),
        (lambda x: 2 * x**2 + 3, 2, (11, 8)),
        (lambda x: x**0.5, 2, (1.4142135623730951, 0.3535533905932738)),
        (lambda x: 1 / (1 + np.e**-x), 2, (0.8807970779778823, 0.1049935854035065)),
        (lambda x: x**x, 2, (4, 4 * (1 + math.log(2)))),
        (lambda x: x**3, -2, (-8, 12)),
        (lambda x: x**-2.0, -2, (0.25, 0.25)),
        (lambda x: x ** Dual(3, 0), -2, (-8, 12)),
        (lambda x: 5 - abs(+x) % 2, -3, (4, 1)),
        (lambda x: np.float64(3) * x if x > 0 else x, 1, (3, 3)),
        (lambda x: np.where(x >= 0, x, np.sqrt(-x + 1)), 1, (1, 1)),
    ],
)
def test_duals(f, x, expected):
    with np.errstate(all="ignore"):
        y = f(Dual(x))
    assert isinstance(y.x, float) and isinstance(y.dx, float)
    assert_allclose((y.x, y.dx), expected, rtol=2e-15)


def test_dual_vectors_and_matrices():
    A, dA, v = np.random.randn(3, 3), np.random.randn(3, 3), np.random.randn(3)
    y = v @ Dual(A, dA) @ Dual(v, 2)
    assert_allclose(y.dx, v @ dA @ v + 2 * (v @ A).sum())
    assert Dual(A.astype(np.float32)).T.sum(axis=0).dx.dtype == np.float32
    assert [d.dx for d in Dual([1, 2], [3, 4])] == [3, 4]


def test_duals_go_through_models_and_vmap():
    model, x, v = MLP((4, 2)), np.random.randn(5, 3), np.random.randn(5, 3)
    expected = jvp(model, (x,), (v,))[1]
    assert_allclose(model(Dual(x, v)).dx, expected)
    assert_allclose(vmap(model)(Dual(x, v)).dx, expected)


def test_duals_inside_transforms():
    assert_allclose(grad(lambda x: np.sin(Dual(x)).dx)(1.0), -np.sin(1.0))
    assert_allclose(grad(lambda a: (a * Dual(3.0) ** 2).dx)(1.0), 6)
    assert_allclose(vmap(lambda x: (Dual(x) ** 2).dx)(np.arange(3.0)), [0, 2, 4])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: math.sin(Dual(1)), "np.sin, not math.sin"),
        (lambda: np.array([Dual(1), Dual(2)]), "np.stack"),
        (lambda: Dual(Dual(1)), "nest dezero.jvp"),
        (lambda: Dual([1, 2], [1, 2, 3]), r"dx has shape \(3,\)"),
        (lambda: Dual(1.0, 1j), "complex"),
        (lambda: jvp(np.sin, 1.0, 1.0), "must be tuples"),
        (lambda: jvp(np.add, (1.0, 2.0), (1.0,)), "must hold 2 items"),
        (lambda: jvp(np.sin, (np.ones(2),), (1.0,)), r"shape \(\) where \(2,\)"),
        (lambda: jvp(math.sin, (1.0,), (1.0,)), "would drop"),
        (lambda: jvp(np.asarray, (np.ones(2),), (np.ones(2),)), "would drop"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_trees_aux_and_outputs_that_do_not_move():
    def f(p, unused):
        return {"product": p["a"] * p["b"], "fixed": np.ones(2), "same": p["a"]}, "note"

    direction = np.array(1.0)
    y, dy, aux = jvp(f, ({"a": 2.0, "b": 5.0}, 1.0), ({"b": None, "a": direction}, 1.0), True)
    assert (y["product"], dy["product"], dy["fixed"].tolist(), aux) == (10, 5, [0, 0], "note")
    assert not np.shares_memory(dy["same"], direction)


def test_a_direction_in_the_weights_of_a_layer():
    model, x = MLP((4, 1)), np.random.randn(5, 3)
    model(x)
    g = grad(lambda m: m(x).sum())(model)
    _, slope = jvp(lambda m: m(x).sum(), (model,), (g,))
    assert_allclose(slope.data, sum(np.sum(p.data**2) for p in g.params()), rtol=1e-6)


def test_variables_in_give_a_tangent_that_can_be_differentiated():
    x, v = Variable(np.array(2.0)), Variable(np.array(3.0))
    jvp(lambda x: x**3, (x,), (v,))[1].backward()
    assert (x.grad.data, v.grad.data) == (36, 12)


def test_no_grad_stops_tangents_inside_but_not_outside():
    def f(x):
        with no_grad():
            frozen = x * 1
        return x * frozen

    with no_grad():
        assert jvp(f, (3.0,), (1.0,))[1] == grad(f)(3.0) == 3


@pytest.mark.parametrize("mode", [lambda f, x: jvp(f, (x,), (x,)), lambda f, x: f(Dual(x))])
def test_memory_does_not_grow_with_the_steps(mode):
    weight, x = Variable(np.array(0.9)), np.ones(10_000)

    def peak(steps):
        def f(x):
            for _ in range(steps):
                x = F.log_softmax(np.exp(x * weight), 0)  # with and without a rule of its own
            return x

        tracemalloc.start()
        mode(f, x)
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    assert peak(40) < 1.5 * peak(5)
