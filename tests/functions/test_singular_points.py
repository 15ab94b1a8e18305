"""Kinks, ties, zeros and degenerate matrices: the derivative is right, or it is refused."""

import numpy as np
import pytest
from numpy import linalg as la

from dezero import grad, jvp
from tests.cases.case import normal
from tests.functions.oracle import agrees
from tests.helpers import close

ROTATION = la.qr(normal(3, 3)).Q
REPEATED = ROTATION @ np.diag([1.0, 1.0, 3.0]) @ ROTATION.T
DIRECTION = normal(3, 3) + normal(3, 3).T


def second(f, x, v):
    """The Hessian of `f` times `v`, in reverse mode."""
    return grad(lambda x: np.sum(grad(f)(x) * v))(x)


def test_the_unselected_branch_contributes_nothing():
    def f(x):
        return np.where(x >= 0, x, np.sqrt(-x))

    with np.errstate(invalid="ignore"):
        assert (grad(f)(1.0), grad(grad(f))(1.0), jvp(f, (1.0,), (1.0,))[1]) == (1, 0, 1)
        assert grad(lambda x: np.select([x > 0], [np.log(x)], x))(-1.0) == 1


@pytest.mark.parametrize(
    "f",
    [
        *(la.norm, np.std, np.nanstd, lambda x: np.hypot(x[0], x[1]).sum()),
        *[lambda x, p=p: la.norm(x, p) for p in ("nuc", 1, 2, np.inf)],
        *[lambda x, p=p: la.norm(x[0], p) for p in (1, 1.5, 3, np.inf)],
    ],
)
def test_norms_have_gradient_zero_at_zero(f):
    close(grad(f)(np.zeros((2, 3))), np.zeros((2, 3)))
    assert jvp(f, (np.zeros((2, 3)),), (normal(2, 3),))[1] == 0


def test_a_constant_has_no_spread_even_if_its_mean_is_rounded():
    x = np.full(3, 0.1)
    assert x.mean() != 0.1
    close(grad(np.std)(x), np.zeros(3))
    close(second(np.std, x, normal(3)), np.zeros(3))


def test_distances_have_derivatives_although_the_diagonal_is_zero():
    def energy(x):
        return np.exp(-la.norm(x[:, None] - x, axis=-1)).sum()

    x, v = normal(3, 2), normal(3, 2, seed=1)
    agrees(energy, x)
    close(second(energy, x, v), (grad(energy)(x + 1e-6 * v) - grad(energy)(x - 1e-6 * v)) / 2e-6)


def test_ties_share_one_unit():
    x = np.array([2.0, 1.0, 2.0])
    for f in (np.max, np.nanmax, np.maximum.reduce, lambda x: la.norm(x, np.inf)):
        close(grad(f)(x), [0.5, 0, 0.5])
    close(grad(lambda x: np.fmax(x[0], x[2]))(x), [0.5, 0, 0.5])
    close(grad(lambda x: np.sort(x) @ [1, 10, 100])(x), [10, 1, 100])


def test_products_with_zeros():
    close(grad(np.prod)(np.array([2.0, 0, 3])), [0, 6, 0])
    close(second(np.prod, np.array([0.0, 0, 3]), np.array([1.0, 0, 0])), [0, 3, 0])
    close(grad(lambda x: np.cumprod(x).sum())(np.array([2.0, 0, 3])), [1, 8, 0])


def test_logaddexp_at_the_extremes():
    slopes = grad(np.logaddexp, (0, 1))
    for pair, expected in {
        (-np.inf, -np.inf): (0.5, 0.5),
        (-np.inf, 0.0): (0, 1),
        (np.inf, 0.0): (1, 0),
        (1e17, 1e17): (0.5, 0.5),
    }.items():
        close(slopes(*pair), expected)


def test_sinc_is_smooth_at_zero():
    close(grad(grad(np.sinc))(0.0), -(np.pi**2) / 3)


def test_gradients_of_cholesky_and_eigh_are_symmetric():
    close(grad(lambda a: 2 * np.log(np.diag(la.cholesky(a))).sum())(REPEATED), la.inv(REPEATED))
    close(grad(lambda a: np.log(la.eigvalsh(a)).sum())(REPEATED), la.inv(REPEATED))
    g = grad(lambda a: la.eigh(a).eigenvectors[0, 1])(DIRECTION)
    close(g, g.T)


@pytest.mark.parametrize("n", [2, 3, 4, 6])
def test_determinant_of_singular_matrices(n):
    for zeros in (1, 2, n):
        a, v = normal(n, n) * (np.arange(n) >= zeros), normal(n, n, seed=1)
        agrees(la.det, a)
        close(jvp(la.det, (a,), (v,))[1], np.sum(grad(la.det)(a) * v))
        ahead, behind = (grad(la.det)(a + h * v) for h in (1e-5, -1e-5))
        close(second(la.det, a, v), (ahead - behind) / 2e-5, atol=1e-7)


@pytest.mark.parametrize("smallest", [0, 1e-16])
def test_what_needs_the_inverse_of_a_large_singular_matrix_is_refused(smallest):
    with pytest.raises(ValueError, match=r"two derivatives only.*reverse mode$"):
        jvp(grad(la.det), (np.diag([smallest, 1, 1, 1, 1.0]),), (normal(5, 5),))


def top_pair(a):
    w, V = la.eigh(a)
    return w[-1] * V[0, -1] ** 2


def projector(a):
    V = la.eigh(a).eigenvectors[:, :2]
    return (V @ V.T)[0, 1]


def polar(a):
    U, _, Vh = la.svd(a)
    return (U @ Vh)[0, 1]


@pytest.mark.parametrize(
    "f",
    [
        lambda a: np.sum(la.eigvalsh(a) ** 3),
        lambda a: la.norm(a, "nuc"),
        top_pair,
        projector,
        polar,
    ],
)
def test_repeated_values_where_the_factors_determine_the_derivative(f):
    agrees(lambda a: f((a + a.T) / 2), REPEATED)


def logarithm(a):
    w, V = la.eigh(a)
    return ((V * np.log(w)) @ V.T)[0, 1]


def rebuilt(a):
    U, s, Vh = la.svd(a, full_matrices=False)
    return ((U * s) @ Vh)[0, 1]


@pytest.mark.parametrize("a", [REPEATED, np.eye(3)])
@pytest.mark.parametrize("f", [logarithm, rebuilt, lambda a: la.eigh(a).eigenvectors[:, 0].sum()])
def test_repeated_values_where_they_do_not(f, a):
    with pytest.raises(ValueError, match="repeat"):
        grad(f)(a)
    assert np.isnan(jvp(f, (a,), (DIRECTION,))[1])


def test_second_derivatives_at_repeated_eigenvalues():
    close(second(lambda a: la.eigvalsh(a).sum(), REPEATED, DIRECTION), np.zeros((3, 3)))

    def top(a):
        return la.eigvalsh(a)[-1]

    ahead, behind = (grad(top)(REPEATED + h * DIRECTION) for h in (1e-6, -1e-6))
    close(second(top, REPEATED, DIRECTION), (ahead - behind) / 2e-6)
    with pytest.raises(ValueError, match="eigenvalues repeat"):
        second(lambda a: np.sum(la.eigvalsh(a) ** 2), REPEATED, DIRECTION)


def test_leading_vectors_of_a_matrix_of_low_rank():
    low = np.outer(normal(4), normal(3))
    agrees(lambda a: la.svd(a).Vh[0] ** 2 * la.svd(a).S[0], low)
    with pytest.raises(ValueError, match="repeat or vanish"):
        grad(rebuilt)(low)


@pytest.mark.parametrize("basis", [lambda a: la.svd(a).U, lambda a: la.qr(a, "complete").Q])
def test_columns_that_complete_a_basis(basis):
    a = normal(4, 2)
    agrees(lambda a: (rest := basis(a)[:, 2:]) @ rest.T, a)
    with pytest.raises(ValueError, match="arbitrary"):
        grad(lambda a: basis(a)[0, 3])(a)
    tangent = jvp(basis, (a,), (a * a,))[1]
    assert np.isfinite(tangent[:, :2]).all() and np.isnan(tangent[:, 2:]).all()


def test_a_pseudo_inverse_that_truncates_is_refused():
    def f(a):
        return la.pinv(a, 0.1).sum()

    with pytest.raises(ValueError, match="rcond cuts off"):
        grad(f)(np.diag([1.0, 0.05]))
    with pytest.raises(ValueError, match="rcond cuts off"):
        jvp(f, (np.diag([1.0, 0.05]),), (normal(2, 2),))


@pytest.mark.parametrize("branch", [np.prod, np.cumprod, np.logaddexp.reduce, lambda v: v @ v])
def test_a_whole_branch_that_is_not_picked_contributes_zero(branch):
    def f(x):
        return np.where(x > 0, x**3, branch(np.sqrt(-x))).sum()

    x = np.array([1.0, 2.0])
    with np.errstate(invalid="ignore"):
        close(grad(f)(x), [3, 12])
        close(second(f, x, np.ones(2)), [6, 12])
