"""Transforms inside one another, on built-ins, book-style Functions and custom rules."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dezero
from dezero import Dual, Function, checkpoint, custom_jvp, custom_vjp, grad, jvp, vjp, vmap


def forward(f):
    return lambda x: jvp(f, (x,), (1.0,))[1]


def pulled(f):
    return lambda x: vjp(f, x)[1](1.0)[0]


def mapped(f):
    """`f` again, with `x` both in the batch and shared by it."""
    each = vmap(lambda own, shared, w: w * f(own * shared / shared), (0, None, 0))
    return lambda x: np.sum(each(np.stack([x, x]), x, np.array([0.25, 0.75])))


DERIVATIVES = [grad, forward, dezero.jacobian]
TRANSFORMS = [*DERIVATIVES, mapped, checkpoint]


class Exp(Function):
    """Leaves the graph, as the book's early steps do."""

    def forward(self, x):
        return np.exp(x)

    def backward(self, gy):
        return gy.data * np.exp(self.inputs[0].data)


class SinCos(Function):
    def forward(self, x):
        return np.sin(x), np.cos(x)

    def backward(self, gsin, gcos):
        sin, cos = (y() for y in self.outputs)
        return gsin * cos - gcos * sin


@custom_vjp
def sin_by_pullback(x):
    cos = np.cos(x)
    return np.sin(x), lambda g: (g * cos,)


@custom_jvp
def exp_by_pushforward(x):
    y = np.exp(x)
    return y, lambda dx: y * dx


FUNCTIONS = {
    "built-in": lambda x: np.exp(x) * np.sin(x),
    "book": lambda x: Exp()(x) * SinCos()(x)[0],
    "custom": lambda x: exp_by_pushforward(x) * sin_by_pullback(x),
}


def exact(order, x):
    """The derivatives of exp(x) sin(x)."""
    return ((1 + 1j) ** order * np.exp((1 + 1j) * x)).imag


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_every_order_of_three_transforms(kind):
    for transforms in itertools.product(TRANSFORMS, repeat=3):
        f = FUNCTIONS[kind]
        for transform in transforms:
            f = transform(f)
        order = sum(t in DERIVATIVES for t in transforms)
        names = "innermost first: " + ", ".join(t.__name__ for t in transforms)
        assert_allclose(dezero.cuda.as_numpy(f(0.7)), exact(order, 0.7), 1e-12, err_msg=names)


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_duals(kind):
    assert_allclose(FUNCTIONS[kind](Dual(0.7)).dx, exact(1, 0.7))


@pytest.mark.parametrize("outer", [*DERIVATIVES, pulled])
@pytest.mark.parametrize("inner", [*DERIVATIVES, pulled])
def test_perturbations_are_not_confused(outer, inner):
    assert outer(lambda x: x * inner(lambda y: x + y)(1.0))(1.0) == 1
    assert outer(lambda x: x * inner(lambda y: x * y)(x))(3.0) == 6
    assert outer(lambda x: inner(lambda y: x)(x))(3.0) == 0
    assert outer(lambda x: inner(lambda y: y * y * x)(x))(3.0) == 12


def test_a_pullback_that_is_used_under_later_transforms():
    x = np.array([1.0, 2.0])
    _, pullback = vjp(vmap(lambda x: x**2), x)
    assert_allclose(vmap(pullback)(np.eye(2))[0], np.diag(2 * x))
    assert_allclose(jvp(pullback, (x,), (np.ones(2),))[1][0], 2 * x)


class Sinh(Function):
    """Needs concrete arrays in both directions."""

    def forward(self, x):
        return np.sinh(np.asarray(x))

    def backward(self, gy):
        return np.cosh(self.inputs[0].data) * np.asarray(gy.data)


def test_a_function_on_concrete_arrays_works_or_is_named():
    x = np.array([0.5, 1.0])
    assert_allclose(dezero.jacobian(Sinh())(x), np.diag(np.cosh(x)))
    assert_allclose(forward(Sinh())(1.0), np.cosh(1))  # a scalar goes into an array of objects
    assert_allclose(grad(grad(Sinh()))(1.0), np.sinh(1))
    assert_allclose(np.einsum("iii->i", dezero.hessian(Sinh())(x)), np.sinh(x))
    for call in (
        lambda: dezero.jvp(Sinh(), (x,), (x,)),
        lambda: vmap(Sinh())(x),
        lambda: vmap(vjp(Sinh(), x)[1])(np.eye(2)),
    ):
        with pytest.raises((RuntimeError, TypeError), match="Sinh"):
            call()


class Relu(Function):
    """Writes in place through a mask."""

    def forward(self, x):
        y = x.copy()
        y[x < 0] = 0
        return y

    def backward(self, gy):
        return gy * (self.inputs[0].data > 0)


class Scale(Function):
    """Returns gradients in the broadcast shape."""

    def forward(self, x, w):
        return x * w

    def backward(self, gy):
        x, w = self.inputs
        return gy * w, gy * x


def test_masks_and_broadcasting_in_book_style_functions():
    x = np.array([[-1.0, 2.0], [3.0, -4.0]])

    def f(w, x):
        return np.sum(Relu()(Scale()(x, w)))

    assert_allclose(vmap(grad(f), (None, 0))(2.0, x), [2, 3])
    assert_allclose(vmap(lambda x: jvp(f, (2.0, x), (1.0, None))[1])(x), [2, 3])
    assert grad(lambda w: vmap(f, (None, 0))(w, x).sum())(2.0) == 5


def test_matrices_of_derivatives_of_a_mapped_function_with_shared_weights():
    xs, W = np.random.randn(3, 2), np.random.randn(2, 2)

    def mapped(W):
        return vmap(vmap(lambda x, W: np.tanh(W @ x), (None, 0)), (0, None))(
            xs, np.stack([W, W * W])
        )

    def plain(W):
        return np.tanh(np.stack([xs @ W.T, xs @ (W * W).T], axis=1))

    for derivative in (dezero.jacobian, dezero.hessian):
        assert_allclose(derivative(mapped)(W), derivative(plain)(W), atol=1e-12)
