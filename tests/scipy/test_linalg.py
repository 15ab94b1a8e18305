import numpy as np
import pytest
from numpy.testing import assert_allclose

from dezero import Variable, grad
from dezero.scipy import linalg, signal
from tests.cases.case import normal
from tests.scipy.checks import check

A, B = normal(3, 3) / 3 + 2 * np.eye(3), normal(3, 2)
BANDS = normal(3, 3) / 4 + np.array([[0], [3], [0]])


def hermitian(a):
    return a @ a.conj().T


def real_first_row(ab):
    return np.concatenate([ab[1:2].real, ab[2:]])


CALLS = {
    "solve": linalg.solve,
    "solve pos": lambda a, b: linalg.solve(hermitian(a), b[:, 0], assume_a="pos"),
    "solve sym": lambda a, b: linalg.solve(a, b, lower=True, assume_a="sym"),
    "solve transposed": lambda a, b: linalg.solve(a.real, b.real, transposed=True),
    "inv det": lambda a, b: linalg.inv(a) @ b * linalg.det(a),
    "triangular": lambda a, b: linalg.solve_triangular(a, b[:, 0], "T", True),
    "triangular unit": lambda a, b: linalg.solve_triangular(a, b, 2, unit_diagonal=True),
    "cholesky": lambda a, b: linalg.cholesky(hermitian(a), lower=True) @ b,
    "cho_factor": lambda a, b: linalg.cho_solve(linalg.cho_factor(hermitian(a)), b[:, 0]),
    "cho_solve": lambda a, b: linalg.cho_solve((np.tril(a, -1) + np.diag(abs(a[0])), True), b),
    "banded": lambda a, b: linalg.solve_banded((1, 1), BANDS + a / 9, b[:, 0]),
    "banded uneven": lambda a, b: linalg.solve_banded((0, 1), (BANDS + a / 9)[:2], b),
    "banded hermitian": lambda a, b: linalg.solveh_banded(
        real_first_row(BANDS + a / 9), b, lower=True
    ),
    "banded upper": lambda a, b: linalg.solveh_banded((BANDS + a.real / 9)[:2], b[:, 0]),
    "sylvester": lambda a, b: linalg.solve_sylvester(a, a[:2, :2], b),
    "lyapunov": lambda a, b: linalg.solve_continuous_lyapunov(a, b @ b.T),
    "expm": lambda a, b: linalg.expm(a / 3) @ b / 9,
    "sqrtm": lambda a, b: linalg.sqrtm(a) @ b,
}


@pytest.mark.parametrize("f", CALLS.values(), ids=CALLS)
def test_real_and_complex(f):
    check(f, A, B)
    check(f, A + 0.2j * normal(3, 3, seed=1), B * (1 + 0.1j), order=1)


def test_stacks():
    check(linalg.solve_triangular, np.stack([A, A.T]), B, order=1)
    check(linalg.expm, np.stack([A, A.T]) / 9, order=1)


def test_the_root_of_a_real_matrix_may_be_complex():
    check(linalg.sqrtm, np.array([[-1.0, 0.3], [0.0, 2.0]]) + 0.5j * np.eye(2), order=1)
    assert_allclose(grad(lambda a: linalg.sqrtm(a)[1, 1].real)(np.diag([-1.0, 4.0]))[1, 1], 1 / 4)


def test_expm_keeps_its_accuracy_for_a_huge_gradient():
    small, huge = (grad(lambda a, c=c: c * linalg.expm(a)[0, 1])(A) for c in (1, 1e30))
    assert_allclose(huge / 1e30, small, rtol=1e-12)


def test_bad_shapes_are_named():
    with pytest.raises(ValueError, match=r"solve_triangular: for a \(3, 3\), b must be"):
        linalg.solve_triangular(Variable(A), np.ones(2))
    with pytest.raises(ValueError, match="must hold the other"):
        signal.convolve(Variable(B), B.T, "valid")


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(
    "name", ["convolve", "correlate", "fftconvolve", "convolve2d", "correlate2d"]
)
def test_convolutions(name, mode):
    def f(x, w):
        return getattr(signal, name)(x, w, mode)

    check(f, normal(4, 5), normal(2, 3) * (1 + 0.5j), order=1)
    check(f, normal(2, 3), normal(4, 4), order=1)


@pytest.mark.parametrize("boundary", ["fill", "wrap", "symm"])
def test_boundaries(boundary):
    for f, mode in (signal.convolve2d, "same"), (signal.correlate2d, "full"):
        check(lambda x, w, f=f, mode=mode: f(x, w, mode, boundary, 2), normal(4, 5), B, order=1)
