"""What the table does not show of complex numbers: branch cuts, arguments of the FFT, phases."""

import itertools

import numpy as np
import pytest
from numpy import fft
from numpy import linalg as la

from dezero import Variable, grad, hvp, jvp, vmap
from dezero.core.variable import raw
from tests.cases.case import normal
from tests.functions.oracle import results
from tests.helpers import close


def complex_normal(*shape, seed=0):
    return np.asarray(normal(*shape, seed=seed) + 1j * normal(*shape, seed=seed + 1))


def agrees(f, x, second_order=True):
    """NumPy's values and dtypes, and the derivatives of finite differences in both modes."""
    expected = results(f(x))
    for y, wanted in zip(results(f(Variable(x))), expected, strict=True):
        assert y.dtype == wanted.dtype
        close(raw(y), wanted)
    weights = [complex_normal(*y.shape, seed=5) for y in expected]
    v = complex_normal(*x.shape, seed=9) if np.iscomplexobj(x) else normal(*x.shape, seed=9)

    def loss(x):
        return sum(np.sum((y * w).real ** 2) for y, w in zip(results(f(x)), weights, strict=True))

    def slope(f):
        return (f(x + 1e-6 * v) - f(x - 1e-6 * v)) / 2e-6

    close(np.vdot(grad(loss)(x), v).real, slope(loss), 1e-5, 1e-6)
    close(jvp(loss, (x,), (v,))[1], slope(loss), 1e-5, 1e-6)
    if second_order:
        close(hvp(loss, x, v), slope(grad(loss)), 1e-4, 1e-5)
        close(jvp(grad(loss), (x,), (v,))[1], slope(grad(loss)), 1e-4, 1e-5)


@pytest.mark.parametrize(
    "f",
    [
        *(np.sqrt, np.log, np.log1p, np.log10, np.arcsin, np.arccos, np.arctan, np.arcsinh),
        *(np.arccosh, np.arctanh, lambda z: z**0.3, lambda z: z ** (1 + 2j), lambda z: (-2) ** z),
    ],
)
def test_on_a_branch_cut_the_slope_is_that_of_numpys_side(f):
    for size, zero in itertools.product((2.0, -2.0, -0.5), (0.0, -0.0)):
        for z, along in (complex(size, zero), 1), (complex(zero, size), 1j):
            ends = [
                complex(z.real + h, zero) if along == 1 else complex(zero, z.imag + h)
                for h in (1e-6, -1e-6)
            ]
            ahead, behind = f(np.array(ends))
            close(jvp(f, (z,), (along,))[1], (ahead - behind) / 2e-6)


def test_kinks_at_zero_and_smooth_squares():
    for f in (abs, np.angle, lambda z: np.sign(z).real, la.norm):
        close(grad(f)(0j), 0)
        close(hvp(f, 0j, 1j), 0)
    close(hvp(np.var, np.zeros(2, complex), np.array([1j, -1j])), [1j, -1j])


@pytest.mark.parametrize(
    "f",
    [
        lambda z: np.interp(np.array([0.5, 1.7, 9]), np.arange(4.0), z),
        lambda z: [np.square(z), np.reciprocal(z), np.angle(z, deg=True), np.float_power(z, z)],
        lambda z: [np.nanmedian(z), np.maximum.reduce(z), np.sort_complex(z.real)],
        lambda z: [z.real**z, np.correlate(z, z[:2]), np.vdot(np.arange(4) * 1j, z)],
        lambda z: [np.poly(z.reshape(2, 2)), np.poly(z.real.reshape(2, 2))],
        lambda z: [np.roots(z), np.roots(z.real), np.roots(np.hstack([0, z]))],
    ],
)
def test_functions_whose_rows_hold_others_that_refuse(f):
    agrees(f, complex_normal(4))


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_fft_along_one_axis(name):
    f = getattr(fft, name)
    x = normal(4, 3) if name in ("rfft", "ihfft") else complex_normal(4, 3)
    lengths, norms = (None, 1, 2, 5, 8, 9), itertools.cycle((None, "ortho", "forward"))
    options = [(n, axis, next(norms)) for n in lengths for axis in (0, -1)]
    agrees(lambda x: [f(x, *each) for each in options], x, second_order=False)
    agrees(f, x.real)
    close(vmap(lambda row: f(row, n=5, norm="ortho"))(x), f(x, n=5, norm="ortho"))
    for dtype in (np.float32, np.int64):
        assert f(Variable(x.real.astype(dtype))).dtype == f(x.real.astype(dtype)).dtype
    with pytest.raises(ValueError, match="norm"):
        f(Variable(x), norm="wrong")


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_fft_along_several_axes(name):
    x = normal(2, 3, 4) if name == "rfft" else complex_normal(2, 3, 4)
    two, many = getattr(fft, name + "2"), getattr(fft, name + "n")
    agrees(
        lambda x: [
            *(two(x), two(x, (4, 3)), two(x, axes=(2, 0), norm="ortho")),
            *(many(x), many(x, s=(-1, 5), axes=(0, 1)), many(x, axes=(1, 1), norm="forward")),
            *(fft.fftshift(x), fft.ifftshift(x, 1), fft.fftshift(x, axes=(0, 1))),
        ],
        x,
        second_order=False,
    )


def rebuilt_from_svd(a):
    U, s, Vh = la.svd(a, full_matrices=False)
    return s, abs(U), U @ Vh, U[..., :1] * Vh[..., :1, :]


@pytest.mark.parametrize("shape", [(3, 3), (2, 4, 2), (2, 4)])
@pytest.mark.parametrize("f", [la.qr, rebuilt_from_svd, la.pinv])
def test_factors_of_any_shape(f, shape):
    agrees(f, complex_normal(*shape))


@pytest.mark.parametrize(
    "a",
    [
        complex_normal(2, 3, 3),
        normal(4, 4),
        normal(3, 3) + np.diag([0, 9, 20]),
        complex_normal(1, 1),
    ],
    ids=["complex", "complex pairs", "real values", "one"],
)
def test_eig_has_the_derivative_of_numpys_vectors(a):
    agrees(la.eig, a)


def test_eig_with_repeated_values():
    close(grad(lambda a: np.exp(la.eigvals(a)).sum().real)(np.eye(2)), np.e * np.eye(2))
    jordan = np.array([[1.0, 1], [0, 1]])
    for f, a in (lambda a: la.eig(a)[1][0, 1], np.eye(2)), (lambda a: la.eigvals(a)[0], jordan):
        with pytest.raises(ValueError, match="eigenvalues repeat"):
            grad(lambda a, f=f: f(a).real)(a)
        assert np.isnan(jvp(f, (a,), (np.ones((2, 2)),))[1])


@pytest.mark.parametrize("f", [lambda a: la.eigh(a)[1], lambda a: la.svd(a)[0]])
def test_a_result_that_depends_on_a_phase_is_refused(f):
    with pytest.raises(ValueError, match="phase"):
        grad(lambda a: f(a)[1, 0].real)(complex_normal(3, 3))


def test_determinants_of_singular_and_large_matrices():
    a = complex_normal(5, 5) / 2
    agrees(lambda a: [la.det(a), *la.slogdet(a)], a)
    a[0] = a[1]
    v, f = complex_normal(5, 5, seed=3), grad(lambda a: (la.det(a) * (1 + 2j)).real)
    close(f(a), f(a + 1e-8 * v), 1e-5, 1e-6)
    close(
        grad(lambda a: np.vdot(f(a), v).real)(a), (f(a + 1e-5 * v) - f(a - 1e-5 * v)) / 2e-5, 1e-4
    )


@pytest.mark.parametrize("make", [normal, complex_normal])
@pytest.mark.parametrize(
    "f",
    [
        lambda a: [la.cholesky(a), la.cholesky(a, upper=True)],
        lambda a: [la.eigvalsh(a), la.eigvalsh(a, "U"), abs(la.eigh(a, "u")[1])],
        lambda a: [la.pinv(a, hermitian=True), la.svd(a, compute_uv=False, hermitian=True)],
    ],
)
def test_a_matrix_that_is_not_hermitian_is_read_from_one_triangle(f, make):
    agrees(f, make(3, 3) / 2 + np.diag([3, 5, 7]))


def test_each_matrix_of_a_stack_is_hermitian_or_not_by_itself():
    a = np.array([[[2.0, 1], [1, 2]], [[2, np.nan], [1, 2]]])
    close(grad(lambda a: la.eigvalsh(a)[:, 1].sum())(a), [[[0.5, 0.5]] * 2, [[0.5, 0], [1, 0.5]]])
