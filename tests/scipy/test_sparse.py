import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from dezero import Dual, Variable, grad, jacobian, vmap
from dezero.scipy.sparse.linalg import factorized, splu, spsolve
from tests.cases.case import normal
from tests.scipy.checks import check

DENSE = np.array([[2.0, 0, 1], [0, 3, 0.5], [-1, 0, 2], [0, 4, 0]])
SQUARE = scipy.sparse.csc_array(DENSE[:3])


@pytest.mark.parametrize("kind", ["matrix", "array"])
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "dia", "lil", "dok", "bsr"])
def test_products_on_either_side(format, kind):
    A = getattr(scipy.sparse, f"{format}_{kind}")(DENSE)
    assert_allclose(jacobian(lambda x: A @ x)(normal(3)), DENSE)
    assert_allclose(jacobian(lambda x: x @ A)(normal(4)), DENSE.T)


def test_matrices_and_every_mode():
    A, old = scipy.sparse.csr_array(DENSE), scipy.sparse.csr_matrix(DENSE)
    check(lambda x: (A @ x).T @ A + (old * x).T * old + A.dot(x).T @ A, normal(3, 2) / 9)
    check(lambda x: (A * 1j) @ x, normal(3), order=1)
    check(lambda x: (A + x) * (x - A), normal(4, 3), order=1)
    assert_allclose((A @ Dual(np.ones(3))).dx, DENSE.sum(1))
    assert_allclose(vmap(grad(lambda x: np.sum((A @ x) ** 2) / 2))(np.eye(3)), DENSE.T @ DENSE)
    x = Variable(np.ones(3))
    (A @ x).backward()
    assert_allclose(x.grad.data, DENSE.sum(0))


def test_a_matrix_may_be_refilled_before_the_backward_pass():
    def f(x):
        A = SQUARE.copy()
        for _ in range(2):
            x = spsolve(A, x) + A @ x
            A.data[0] += 1
        return x

    check(f, normal(3), order=1)


def test_a_loop_keeps_one_copy_of_its_matrix():
    y = SQUARE @ Variable(np.ones(3))
    assert (SQUARE @ y).creator.A is y.creator.A


def test_solvers():
    for shape in (3,), (3, 1), (3, 2):
        check(lambda b: spsolve(SQUARE, b), normal(*shape), order=1)
    check(factorized(SQUARE), normal(3))
    check(lambda b: splu(SQUARE * (1 + 1j)).solve(b, "H"), normal(3, 2) * 1j, order=1)


def test_a_matrix_that_would_hold_derivatives_is_refused():
    for f in (lambda k: k * SQUARE, lambda k: SQUARE * k, lambda k: SQUARE * (k * np.ones(3))):
        with pytest.raises(TypeError, match="sparse matrix cannot hold derivatives"):
            grad(lambda k, f=f: f(k).sum())(2.0)
    with pytest.raises(ValueError, match=r"\(3, 3\) and \(4,\) do not align"):
        SQUARE @ Variable(np.ones(4))
