"""jacobian, hessian and hvp."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import dezero.layers as L
from dezero import Variable, custom_vjp, grad, hessian, hvp, jacobian
from dezero.autodiff import jacobians


def rosenbrock(x, b=100):
    return np.sum(b * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.fixture(params=["at once", "in parts"])
def any_size(request, monkeypatch):
    if request.param == "in parts":
        monkeypatch.setattr(jacobians, "_ELEMENTS", 60)


def test_rosenbrock(any_size):
    x, v = np.random.randn(2, 11)
    assert_allclose(hessian(rosenbrock)(x), optimize.rosen_hess(x))
    for product in (hvp(rosenbrock, x, v), hvp(rosenbrock)(x, v), *hvp(rosenbrock, (x,), (v,))):
        assert_allclose(product, optimize.rosen_hess_prod(x, v))


def test_scipy_takes_them_as_they_are():
    for second in ({"hess": hessian(rosenbrock)}, {"hessp": hvp(rosenbrock)}):
        found = optimize.minimize(
            rosenbrock, np.zeros(3), args=(5,), method="trust-ncg", jac=grad(rosenbrock), **second
        )
        assert_allclose(found.x, 1, atol=1e-3)


@pytest.mark.parametrize("rows", [1, 30])
def test_shapes_trees_and_zeros(any_size, rows):
    A, x = np.random.randn(rows, 2), np.random.randn(2, 1).astype(np.float32)

    def f(p, unused):
        return {"y": A @ p["x"], "fixed": np.ones(2)}, p["x"]

    J, aux = jacobian(f, (0, 1), has_aux=True)({"x": x, "name": "text"}, 1.0)
    assert J["y"][0]["x"].dtype == np.float32 and np.array_equal(aux, x)
    assert_allclose(J["y"][0]["x"], A.reshape(rows, 1, 2, 1), rtol=1e-6)
    assert np.array_equal(J["y"][1], np.zeros((rows, 1)))
    assert np.array_equal(J["fixed"][0]["x"], np.zeros((2, 2, 1)))


def test_empty_inputs_and_outputs():
    assert jacobian(lambda x: x[:0])(np.ones(3)).shape == (0, 3)
    assert jacobian(lambda x: np.ones(2) * x.sum())(np.ones(0)).shape == (2, 0)


def test_hessians_of_several_arguments_and_of_vectors():
    def f(a, b):
        return a * a * b

    assert hessian(f, (0, 1))(2.0, 3.0) == ((6, 4), (4, 0))
    assert hvp(f, (2.0, 3.0), (1.0, 10.0)) == (46, 4)
    assert hvp(
        lambda p: f(p["a"], p["b"]),
        {"a": 2.0, "b": 3.0, "c": "text"},
        {"a": 1.0, "b": None, "c": None},
    ) == {"a": 6, "b": 4, "c": None}
    assert hessian(lambda x: (x**3, 7), has_aux=True)(np.ones(2))[0].shape == (2, 2, 2)


def test_layers():
    layer, x = L.Linear(2, in_size=3, dtype=float), np.random.randn(3)
    J = jacobian(lambda m: m(x))(layer)
    assert_allclose(J.W.data, np.eye(2)[:, None] * x[:, None])
    product = hvp(lambda m: np.sum(m.W**2) + np.sum(m.b), layer, layer)
    assert_allclose(product.W.data, 2 * layer.W.data)


@pytest.mark.parametrize("rows", [1, 40])
def test_a_jacobian_of_variables_can_be_differentiated(any_size, rows):
    x = Variable(np.array([1.0, 2.0]))
    jacobian(lambda x: np.ones((rows, 1)) * x**3)(x).sum().backward()
    assert_allclose(x.grad.data, 6 * rows * x.data)


def test_a_tall_jacobian_takes_memory_in_proportion_to_its_size():
    t = np.linspace(0, 1, 50_000)
    tracemalloc.start()
    J = jacobian(lambda p: p[0] * np.exp(p[1] * t))(np.array([2.0, -1.0]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(J, np.stack([np.exp(-t), 2 * t * np.exp(-t)], 1))
    assert peak < 20 * J.nbytes


def test_a_tall_jacobian_through_a_pullback_on_concrete_arrays(any_size):
    spread = custom_vjp(lambda x: (np.full(30, x), lambda g: (sum(g.tolist()),)))
    assert_allclose(jacobian(spread)(1.0), np.ones(30))
