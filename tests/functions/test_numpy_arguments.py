"""The keywords and the odd inputs of NumPy's functions, with NumPy as the reference."""

import tracemalloc

import numpy as np
import pytest
from numpy import linalg as la
from numpy.lib.stride_tricks import sliding_window_view

import dezero.functions as F
from dezero import Dual, Variable, grad, jvp
from dezero.core.variable import raw
from tests.cases.case import normal, positive
from tests.functions.oracle import agrees, results
from tests.helpers import close, var

T = normal(3, 4, 2)
MASK = np.array([True, False, True, True])[:, None]

CALLS = [
    lambda x: [x.prod(1), x.cumsum(), x.cumprod(2), x.var(0, ddof=1), x.std(keepdims=True)],
    lambda x: [
        x.clip(min=0),
        x.clip(-1, 1),
        x.ravel(),
        x[:1].squeeze(),
        x.take([1, 30], mode="clip"),
    ],
    lambda x: [x.diagonal(1), x.trace(-1), x.compress([0, 1], 0), x.conj(), x.real, x.flatten("F")],
    lambda x: [*divmod(x, 0.7), np.ldexp(x, 2), np.choose(1, [x, -x])],
    lambda x: [np.transpose(a=x), np.squeeze(a=x), np.broadcast_to(array=x, shape=(2, 3, 4, 2))],
    lambda x: [np.mean(x, 1, where=MASK, keepdims=True), np.std(x, 1, where=MASK, correction=1)],
    lambda x: [np.min(x, (0, 2), initial=-1, keepdims=True), np.max(x[:0], 0, initial=x[0, 0, 0])],
    lambda x: [np.var(x, 1, mean=x[:, :1]), np.sum(x, initial=2.0), np.prod(x[:0], 0)],
    lambda x: np.average(x, (2, 0), abs(x[:, 0].T), keepdims=True),
    lambda x: np.average(x, 1, returned=True),
    lambda x: np.cov(x[0], x[1], rowvar=False, fweights=[1, 2, 3, 1], aweights=abs(x[2, :, 0])),
    lambda x: [np.cov(x[0, :, 0]), np.cov(x[0], bias=True), np.corrcoef(x[0, :, 0], x[1, :, 0])],
    lambda x: [np.quantile(x, [[0, 0.4]], (0, 2), keepdims=True), np.quantile(x, abs(x[0, 0]) / 4)],
    lambda x: [np.percentile(x, 33, 1, method=m) for m in ("lower", "midpoint", "weibull")],
    lambda x: [np.add.reduce(x, (0, 1), keepdims=True), np.multiply.reduce(x, None)],
    lambda x: [np.hypot.reduce(x, 1), np.fmin.reduce(x), np.minimum.reduce(x, initial=0)],
    lambda x: [np.logaddexp.accumulate(x, 1), np.add.accumulate(x), np.power.outer(abs(x), [1, 2])],
    lambda x: [
        np.vecdot(x, x[::-1], axis=0),
        np.inner(x, x[0]),
        np.inner(x, 2.0),
        np.kron(x[0], x),
    ],
    lambda x: [np.cross(x[:, 0], x[:, 1], axis=0), np.tensordot(x, x, 0), np.dot(2, x)],
    lambda x: [np.einsum(x, [0, 1, 2], x[0], [1, 3], [3, 0]), np.einsum(x, [..., 1], x[0, 0], [1])],
    lambda x: [np.einsum("...,...", x, x[0]), np.einsum(" a Bc,-> cB", x, 2.0, optimize=True)],
    lambda x: la.multi_dot([x[:, 0, 0], x[:, :, 0], x[0], x[0, 0]]),
    lambda x: [np.insert(x, 2, 5.0), np.insert(x, [1], x[:, :2], 1), np.insert(x, 1, x[:, 0], 1)],
    lambda x: [np.insert(x[0, :, 0], np.s_[::2], 1.0), np.delete(x, np.s_[::2], 1)],
    lambda x: [np.block([x[0], x[1]]), np.block([[[x]], [[x]]]), np.hstack([x[0, 0], 1.0, [2, 3]])],
    lambda x: np.meshgrid(x[0, 0], x[:, 0, 0], [1.0], sparse=True, indexing="ij"),
    lambda x: np.split(x, [3, 1, -1, 9], axis=-2),
    lambda x: np.apply_along_axis(lambda v, k: np.outer(v, v) * k, 1, x, 2),
    lambda x: [sliding_window_view(x, (2, 2, 1)), sliding_window_view(x, (2, 2), (1, 1))],
    lambda x: [np.rot90(x, k, (2, 1)) for k in range(-1, 4)],
    lambda x: [
        np.tril(x[0, :, 0]),
        np.diag(x[0], 5),
        np.resize(x[:0], 3),
        np.take(x, -25, mode="wrap"),
    ],
    lambda x: [np.take(x, []), np.take_along_axis(x, np.array([3, 3]), None), np.sort(x, None)],
    lambda x: np.piecewise(x, [x < -1, x > 0], [lambda v: v - v.mean(), np.sqrt, 3.0]),
    lambda x: np.piecewise(x[0, 0, 0], x[0, 0, 0] < 9, [np.exp]),
    lambda x: np.pad(x, 1, constant_values=((1, 2), (3, 4), (5, 6))),
    lambda x: np.pad(x, 2, "linear_ramp", end_values=0.5),
    lambda x: [*np.gradient(x), *np.gradient(x, 0.5, [0, 1, 3, 7], axis=(0, 1), edge_order=2)],
    lambda x: [np.trapezoid(x, dx=x[0, 0, 0], axis=0), np.trapezoid(x, x * x, axis=1)],
    lambda x: [np.diff(x, 0), np.diff(x, 5, 1), np.diff(x, axis=0, append=x[:2])],
    lambda x: np.linspace(x[0], 2, 3, endpoint=False, retstep=True, axis=-1),
    lambda x: [np.logspace(0, x[0, 0], 2, base=abs(x[1, 0])), np.geomspace(-1, -abs(x[0, 0]), 3)],
    lambda x: np.unwrap(3 * x, 4.0, axis=1),
    lambda x: np.interp(x, [-1, 0, 0, 1], x[0, :, 0], left=x[1, 1, 1], right=7),
    lambda x: [
        np.interp(x, x[0, :, 0] / 2, x[1, :, 0], period=1.5),
        np.interp(x, [0], x[0, 0, :1]),
    ],
    lambda x: [np.polyval([x[0, 0, 0], 2, 1], x), np.polyval(x[:, 0, 0], 2.0), np.polyval([], x)],
    lambda x: [
        np.polyint(x[0, 0], 2, [1, 2]),
        np.polyder(x[0, :, 0], 2),
        np.vander(x[0, 0], 4, True),
    ],
    lambda x: np.polyfit(x[0, :, 0], x[1], 2, w=abs(x[2, :, 0])),
    lambda x: [la.norm(x, p, 1, True) for p in (0, 1, 0.5, -1, np.inf, -np.inf)],
    lambda x: [la.norm(x, p, (2, 0), True) for p in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)],
    lambda x: [la.cond(x[:, :2], p) for p in (None, -2, 1, "fro")],
    lambda x: [*la.qr(x), la.qr(x, "r"), *la.qr(x.mT), *la.svd(x, False), *la.svd(x.mT, False)],
    lambda x: [la.svd(x[:, :3]).U, la.svd(x).S, la.qr(x[:, :3], "complete").Q],
    lambda x: [*la.eigh(x @ x.mT + np.diag([1.0, 2, 3, 4]), "U"), *la.slogdet(x[:, :2])],
    lambda x: [*la.lstsq(x[0], x[1], rcond=-1)[:2], *la.lstsq(x[0].T, x[1, 0])[:2]],
    lambda x: [la.pinv(x[0, :, :1] * x[1, 0], 1e-10), la.pinv(x.mT @ x, hermitian=True)],
    lambda x: [la.matrix_power(x[:, :2], n) for n in (1, 2, 5, 6)],
    lambda x: [la.det(x[:, :0, :0]), la.det(x[:, :1, :1]), la.solve(x[0, :2], x[:, :2])],
    lambda x: la.tensorsolve(x[:2].reshape(2, 4, 2), x[2, :, 0], axes=(0, 2)),
    lambda x: [np.stack([x[0, 0, 0], 1.0, 2]), np.concatenate([x[0, 0], [1.0]]), np.append(x, 1)],
]
MIXED_LISTS = [
    lambda x: np.concatenate([x[0, 0], [1.0, x[1, 1, 1]]]),
    lambda x: np.vstack([x[0], [[x[1, 1, 1], 0], x[2, 2]]]),
    lambda x: [x @ [x[0, 0, 0], 2], np.dot(x, (1, x[0, 0, 0])), x * [[1, x[0, 0, 0]]]],
    lambda x: la.solve([[2, x[0, 0, 0]], [0, 1]], x[0, 0]),
    lambda x: np.where(x > 0, [x[0, 0, 0], 1], x),
    lambda x: np.pad(x[0], 1, constant_values=(x[1, 1, 1], 0)),
]


@pytest.mark.parametrize("f", CALLS + MIXED_LISTS, ids=lambda f: f.__code__.co_firstlineno)
def test_calls_agree_with_numpy(f):
    agrees(f, T)


@pytest.mark.parametrize("f", MIXED_LISTS[1:3])
def test_lists_may_hold_duals(f):
    for dual, pushed in zip(results(f(Dual(T))), results(jvp(f, (T,), (T**0,))[1]), strict=True):
        close(dual.dx, pushed)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolve_and_correlate_at_every_pair_of_lengths(mode):
    for n, m in np.ndindex(4, 4):
        a, v = normal(n + 1), normal(m + 1, seed=1)
        agrees(lambda a, v: [np.convolve(a, v, mode), np.correlate(a, v, mode)], a, v)


def test_integers_give_numpys_values_and_dtypes():
    x = np.array([[3, -1, 4], [1, 5, 9]])
    for f in (
        *(np.prod, np.cumsum, np.var, np.median, np.sort, np.square, np.tan, np.diff, np.trace),
        *(la.norm, la.pinv, np.nanmax, np.nanmean, np.tril, np.cov, np.sinc),
        *[lambda x, m=m: np.pad(x, 2, m) for m in ("constant", "mean", "linear_ramp", "edge")],
        lambda x: np.pad(x, 4, "reflect", reflect_type="odd"),
    ):
        y = f(Variable(x))
        assert y.dtype == f(x).dtype
        close(y, f(x))


def test_functions_without_a_derivative_give_plain_arrays():
    x = Variable(T)
    for f in (
        *(np.argmax, np.isnan, np.zeros_like, np.floor, np.argwhere, np.imag, la.matrix_rank),
        lambda x: np.full_like(x, 2),
        lambda x: np.heaviside(x, 0.5),
        lambda x: np.searchsorted([-1, 0, 1], x),
        lambda x: np.less.outer(x, x),
        lambda x: la.slogdet(x[:, :2]).sign,
        lambda x: x.argsort(0) + x.argmin() + x.round(1) + x.any() + x.imag,
    ):
        assert isinstance(f(x), np.ndarray | np.generic)
        close(f(x), f(T))


def test_exported_functions_take_plain_arrays():
    a = T[0, :2] @ T[0, :2].T
    for name in ("tan", "prod", "cumsum", "std", "sort", "median", "diff", "trace", "flip", "tril"):
        close(getattr(F, name)(a), getattr(np, name)(a))
    for name in ("inv", "det", "cholesky", "norm", "pinv"):
        close(getattr(F, name)(a), getattr(la, name)(a))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: np.hypot(x, 1j), TypeError, "complex"),
        (lambda x: np.fft.fftn(x, (2,), (0, 1)), ValueError, "1 lengths for 2 axes"),
        (lambda x: np.cumsum(x, out=np.zeros(6)), TypeError, "out="),
        (lambda x: np.add.reduce(x, out=np.zeros(3)), TypeError, "out="),
        (lambda x: np.add(x, 1, where=x > 0, out=None), TypeError, "where="),
        (lambda x: np.add.at(np.zeros(3), [0, 1, 2], x[0]), TypeError, "add.at"),
        (lambda x: F.tan(x, x), TypeError, "tan: takes 1"),
        (lambda x: np.hstack([x, x], dtype=int), TypeError, "cannot cast"),
        (lambda x: np.pad(x, 1, "edge", constant_values=1), ValueError, "takes no constant_values"),
        (lambda x: np.pad(x, -1), ValueError, "widths"),
        (lambda x: np.split(x, 2, axis=1), ValueError, "equal parts"),
        (lambda x: np.einsum("ij,ij", x, x.T), ValueError, "einsum: 'ij,ij' does not fit"),
        (lambda x: np.einsum("ii", x[:1]), ValueError, "einsum"),
        (lambda x: np.einsum("ij->ii", x), ValueError, "einsum"),
        (lambda x: np.tensordot(x, x, 1), ValueError, "tensordot"),
        (lambda x: np.quantile(x, 50), ValueError, "quantile: q"),
        (lambda x: np.take(x, [0.5]), TypeError, "take: needs integers"),
        (lambda x: np.average(x, 1, [1, -1, 0]), ValueError, "sums of weights"),
        (lambda x: np.max(x, where=x > 0), ValueError, "initial"),
        (lambda x: la.inv(x), la.LinAlgError, r"inv: needs matrices \(..., N, N\)"),
        (lambda x: la.cholesky(-x @ x.T), la.LinAlgError, "positive definite"),
        (lambda x: la.pinv(x, 0.1, rtol=0.2), ValueError, "not both"),
        (lambda x: la.norm(x, 3), ValueError, "no norm of order 3"),
    ],
)
def test_what_cannot_be_done_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(Variable(normal(2, 3)))


def test_nan_spreads_or_is_skipped_as_in_numpy():
    x = np.array([[1.0, np.nan, 3.0, 2.0], [4.0, 1.0, 2.0, 9.0]])
    for f in (np.median, np.nanmedian, np.nanstd, np.sort, lambda x, axis: np.quantile(x, 0, axis)):
        close(f(Variable(x), axis=1), f(x, axis=1))
    close(np.nanmax(var([[np.nan, np.nan], [1, np.nan]]), 1), [np.nan, 1])
    close(np.nanmedian(var([[np.nan, np.nan], [1, np.nan]]), 1), [np.nan, 1])
    close(grad(np.nanmean)(x[0]), [1 / 3, 0, 1 / 3, 1 / 3])


@pytest.mark.parametrize(
    "f",
    [
        *(np.cumsum, np.cumprod, np.prod, np.sort, np.median, np.maximum.accumulate, np.gradient),
        lambda x: np.pad(x, len(x), "reflect"),
        lambda x: np.interp(x, np.sort(x), x),
        lambda x: np.convolve(x, x[:5]),
        lambda x: np.convolve(x, x[5:], "valid"),
        lambda x: np.einsum("i,j,j->i", x, x, x),
        lambda x: la.lstsq(np.stack([x, x * x], 1), x**3)[0],
        lambda x: la.lstsq(np.stack([x, x * x]), x[:2])[0],
        lambda x: la.svd(np.stack([x, x * x]), full_matrices=False).Vh,
        lambda x: la.qr(np.stack([x, x * x], 1)).Q,
    ],
)
def test_memory_is_linear(f):
    x = 1 + (positive(4000) - 1.25) / 100
    tracemalloc.start()
    gradient = grad(lambda x: f(x).sum())(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.isfinite(raw(gradient)).all() and peak < 100 * x.nbytes


@pytest.mark.parametrize("f", [np.diag, np.diagflat, np.diagonal, np.trace, np.tril, np.triu])
def test_an_offset_may_be_unsigned(f):
    close(f(Variable(T[0]), np.uint8(1)), f(T[0], 1))


def test_the_median_of_no_numbers_is_nan():
    with pytest.warns(RuntimeWarning):
        close(np.nanmedian(var(np.zeros((2, 0))), axis=1), [np.nan, np.nan])
