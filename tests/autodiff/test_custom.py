"""custom_vjp and custom_jvp."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dezero
from dezero import Variable, custom_jvp, custom_vjp, grad, hessian, jvp, vmap


@dataclass
class Polar:
    radius: float
    angle: float


@custom_vjp
def by_pullback(p, unit, power=1):
    x = p.radius**power * np.cos(p.angle)

    def pullback(g):
        assert g["unit"] is None and g["twice"] == 0
        return Polar(g["x"] * power * x / p.radius, None), None

    return {"x": x, "twice": 2 * x, "unit": unit}, pullback


@custom_jvp
def by_pushforward(p, unit, power=1):
    x = p.radius**power * np.cos(p.angle)

    def pushforward(dp, dunit):
        assert dunit is None
        return {"x": dp.radius * power * x / p.radius, "twice": None, "unit": None}

    return {"x": x, "twice": 2 * x, "unit": unit}, pushforward


@pytest.mark.parametrize("f", [by_pullback, by_pushforward])
def test_structures_settings_and_none(f):
    def x(p):
        y = f(p, "m", power=2)
        assert y["unit"] == "m"
        return y["x"]

    assert x(Polar(3.0, 0.0)) == 9
    assert grad(x)(Polar(3.0, 0.0)) == Polar(6, 0)
    assert jvp(x, (Polar(3.0, 0.0),), (Polar(1.0, 1.0),))[1] == 6


def test_a_rule_runs_once_on_raw_values_for_a_first_derivative():
    seen = []

    @custom_vjp
    def double(x):
        seen.append(type(x))
        return 2 * x, lambda g: (2 * g,)

    x = Variable(np.ones(2))
    double(x).sum().backward()
    assert x.grad.tolist() == [2, 2] and jvp(double, (1.0,), (1.0,))[1] == 2
    assert seen == [np.ndarray, np.ndarray]


def bisected_root(x):
    """sqrt, by code whose own derivative is zero."""
    low = np.zeros_like(x)
    for k in range(-3, 50):
        low = np.where((low + 0.5**k) ** 2 <= x, low + 0.5**k, low)
    return low


def test_where_a_linear_map_reads_the_output_the_rule_gives_its_derivative():
    @custom_vjp
    def pulled(x):
        y = bisected_root(x)
        return y, lambda g: (g / (2 * y),)

    @custom_jvp
    def pushed(x):
        y = bisected_root(x)
        return y, lambda dx: dx / (2 * y)

    for root in (pulled, pushed):
        assert_allclose(grad(grad(root))(4.0), -1 / 32)
        assert_allclose(jvp(grad(root), (4.0,), (1.0,))[1], -1 / 32)


@pytest.mark.parametrize(
    "f",
    [
        custom_vjp(lambda x: (math.sin(x), lambda g: (g * math.cos(x),))),
        custom_jvp(lambda x: (math.sin(x), lambda dx: dx * math.cos(x))),
    ],
)
def test_a_rule_outside_numpy_gives_first_derivatives_and_refuses_second_ones(f):
    assert grad(f)(1.0) == jvp(f, (1.0,), (1.0,))[1] == math.cos(1)
    assert grad(f)(Variable(np.array(1.0))).data == math.cos(1)
    for second in (grad(grad(f)), hessian(f), lambda x: jvp(grad(f), (x,), (1.0,))):
        with pytest.raises(RuntimeError, match="<lambda> cannot be differentiated"):
            second(1.0)


def test_a_pullback_sees_one_example_even_after_vmap_has_returned():
    clip = custom_vjp(lambda x: (x, lambda g: (np.clip(g, -1, 1),)))
    assert grad(lambda w: vmap(lambda x: x * clip(x * w))(np.array([0.5, 3.0])).sum())(1.0) == 3.25


def test_a_rule_may_use_transforms():
    sine = custom_vjp(lambda x: dezero.vjp(np.sin, x))
    assert_allclose([grad(sine)(1.0), grad(grad(sine))(1.0)], [np.cos(1), -np.sin(1)])


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (custom_vjp(lambda x: x), r"pair \(output, pullback\)"),
        (custom_vjp(lambda x: (x, lambda g: g)), r"one entry per argument \(1\), not ndarray"),
        (custom_vjp(lambda x: (x, lambda g: (g, g))), "not 2 entries"),
        (custom_vjp(lambda x: (x, lambda g: (g[:1],))), r"shape \(1,\) where \(2,\)"),
        (custom_vjp(lambda x: (x, lambda g: ({"x": g},))), "a dict where an array"),
        (custom_jvp(lambda x: (x, lambda dx: dx.sum())), r"shape \(\) where \(2,\)"),
        (lambda w: custom_vjp(lambda x: (x * w, lambda g: (g,)))(1.0), "no positional argument"),
    ],
)
def test_mistakes_are_named(f, message):
    with pytest.raises((TypeError, ValueError), match=message):
        grad(lambda x: np.sum(f(x)))(np.ones(2))


def test_a_linear_map_that_forgets_its_argument_is_refused_rather_than_transposed_to_zero():
    class Sin(dezero.Function):
        def forward(self, x):
            return np.sin(x)

        def backward(self, gy):
            return np.cos(self.inputs[0])

    with pytest.raises(RuntimeError, match="the pushforward is not linear"):
        grad(custom_jvp(lambda x: (np.sin(x), lambda dx: np.cos(x))))(1.0)
    with pytest.raises(RuntimeError, match="Sin.backward is not linear"):
        jvp(Sin(), (1.0,), (1.0,))


@pytest.mark.parametrize("push", [lambda dx: dx * dx, abs, np.sin, lambda dx: np.maximum(dx, 0)])
@pytest.mark.parametrize("x", [2.0, np.arange(3.0)])
def test_a_nonlinear_pushforward_is_refused_in_reverse_mode(push, x):
    f = custom_jvp(lambda x: (x * x, push))
    with pytest.raises(RuntimeError, match="pushforward is not linear"):
        grad(lambda x: f(x).sum())(x)
