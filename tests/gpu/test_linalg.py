"""Where CuPy's linear algebra differs from NumPy's, ours does not."""

import numpy as np
import pytest

import dezero
from dezero import Variable
from tests.gpu.compare import assert_matches, to_gpu


def matrices(*lead):
    return np.random.randn(*lead, 3, 3) + 4 * np.eye(3)


def solved(a, b):
    return np.sum(np.sin(np.linalg.solve(a, b)))


@pytest.mark.parametrize(("a", "b"), [((), (4, 3, 2)), ((4,), (3, 2)), ((2, 1), (4, 3, 1))])
def test_solve_broadcasts(cupy, a, b):
    arrays, f = (matrices(*a), np.random.randn(*b)), dezero.value_and_grad(solved, (0, 1))
    assert_matches(f(*to_gpu(arrays)), f(*arrays))


@pytest.mark.parametrize(
    "f",
    [
        dezero.vmap(np.linalg.solve, (None, 1)),
        lambda a, b: dezero.vmap(np.linalg.solve, (0, None))(np.stack([a, 2 * a]), b),
        dezero.jacobian(np.linalg.solve, (0, 1)),
        dezero.hessian(solved),
    ],
)
def test_transforms_of_solve(cupy, f):
    arrays = matrices(), np.random.randn(3, 2)
    assert_matches(f(*to_gpu(arrays)), f(*arrays))


@pytest.mark.parametrize(
    "f",
    [
        np.linalg.cholesky,
        np.linalg.inv,
        lambda a: np.linalg.solve(a, a[0]),
        dezero.grad(lambda a: np.linalg.slogdet(a)[1]),
    ],
)
@pytest.mark.parametrize("mode", [lambda f: f, dezero.compile], ids=["eager", "compiled"])
def test_a_singular_matrix_raises(cupy, f, mode):
    f = mode(lambda a, f=f: f(a))
    for _ in range(4):
        f(Variable(cupy.eye(3)))
    with pytest.raises(np.linalg.LinAlgError):
        f(Variable(cupy.zeros((3, 3))))
