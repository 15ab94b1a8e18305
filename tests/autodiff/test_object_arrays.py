"""NumPy does not dispatch np.array([a, b]). Under a transform, the result holds Variables."""

import numpy as np
import pytest

import dezero
from tests.helpers import close

A = np.array([[1.0, 2.0], [3.0, 5.0]])


def rotated(x):
    c, s = np.cos(x[0]), np.sin(x[0])
    return np.array([[c, -s], [s, c]]) @ x


FUNCTIONS = {
    "returned": lambda x: np.array([x[0] * x[1], np.sin(x[0]), 1.0]),
    "times a Variable": rotated,
    "ufuncs": lambda x: np.exp(np.array([x[0], 2 * x[1]])) * np.sqrt(np.array([x[1], x[0]])),
    "with plain arrays": lambda x: A.dot(np.array([x[1], x[0] ** 2])) + A[0],
    "reduced": lambda x: np.sum([v**3 for v in x]) + np.linalg.norm([x[0], x[1]]),
    "joined": lambda x: np.concatenate([x, np.array([x[0] * x[1]])]),
    "solved": lambda x: np.linalg.solve(np.array([[x[0], 1], [0, x[1]]]), x),
    "0-d": lambda x: np.asarray(x[0] * x[1]) ** 2,
}


def differences(f, x):
    return np.stack([(f(x + h) - f(x - h)) / 2e-6 for h in 1e-6 * np.eye(2)], axis=-1)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_transform(name):
    f, x = FUNCTIONS[name], np.array([0.4, 1.3])
    jacobian = dezero.jacobian(f)
    close(jacobian(x), differences(f, x), atol=1e-7)
    close(dezero.hessian(f)(x), differences(jacobian, x), atol=1e-7)
    close(dezero.jvp(f, (x,), (x,))[1], jacobian(x) @ x)
    close(dezero.vjp(f, x)[1](f(x))[0], np.dot(f(x), jacobian(x)))
    close(dezero.vmap(jacobian)(A), np.stack([jacobian(row) for row in A]))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.array([x[0], x[1]], float).sum(),
        lambda x: np.array([x[0], x[1]]).astype(float).sum(),
        lambda x: np.linalg.det(np.array([[x[0], 1], [1, x[1]]])),
        lambda x: A.dot(x).sum(),
    ],
)
def test_what_cannot_hold_variables_raises(f):
    with pytest.raises((TypeError, ValueError)):
        dezero.grad(f)(np.ones(2))
