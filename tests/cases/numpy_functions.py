"""NumPy's functions. Each row runs in many modes, so a row holds several related calls."""

import numpy as np
from numpy import linalg as la
from numpy.lib.stride_tricks import sliding_window_view

from dezero.cuda import get_array_module
from tests.cases.case import Case, normal, positive, uniform

V, W, M, T = normal(4), normal(3, seed=1), normal(2, 3), normal(2, 3, 2)
SQUARES = normal(2, 3, 3) / 2 + 2 * np.eye(3)
TALL, WIDE = normal(4, 2), normal(2, 2, 3)


def each(*functions, **options):
    """A function that gives the result of each of these."""
    return lambda *xs: [f(*xs, **options) for f in functions]


def gram(a):
    return a @ np.matrix_transpose(a)


def holes(x):
    """`x` (2, 3) with a NaN in each row."""
    return np.where(get_array_module(x).eye(2, 3) == 1, np.nan, x)


def squared(factors):
    """The signs of vectors are arbitrary, and differ between precisions and devices."""
    return [(x * x.conj()).real for x in factors]


def padded(*modes, **options):
    return lambda x: [np.pad(x, ((1, 0), (2, 4)), mode, **options) for mode in modes]


ELEMENTWISE = [
    Case("trigonometry", each(np.tan, np.arcsin, np.arccos, np.arctan), uniform(-0.8, 0.8, 3)),
    Case("hyperbolic", each(np.sinh, np.cosh, np.arcsinh, np.arctanh), uniform(-0.8, 0.8, 3)),
    Case("arccosh", np.arccosh, positive(3) + 1),
    Case("exponentials", each(np.exp2, np.expm1, np.log2, np.log10), positive(3)),
    Case("powers", each(np.square, np.cbrt, np.reciprocal, np.fabs), np.array([-0.7, 1.3])),
    Case("identities", each(np.positive, np.conjugate, np.real, np.copy), W),
    Case("real_if_close", lambda x: np.real_if_close(x.real), W),
    Case("angles", each(np.deg2rad, np.radians, np.rad2deg, np.degrees), W / 50),
    Case("sinc", np.sinc, np.array([0.0, 0.1, -0.7])),
    Case("pairs", each(np.hypot, np.arctan2, np.logaddexp, np.logaddexp2), M, W),
    Case("pairs with numbers", lambda x: [np.hypot(2, x), np.logaddexp(x, 1.0)], W),
    Case("remainders", lambda a, b: [np.fmod(a, b), np.divmod(a, b)[1], np.modf(a)[0]], M, W),
    Case("signs", lambda a, b: [np.copysign(a, b), np.heaviside(a * (a > 0), b)], M, W),
    Case("fmax and fmin", lambda a, b: each(np.fmax, np.fmin)(holes(a), b), M, W),
    Case("float_power", lambda a, b: np.float_power(a, b).astype(a.dtype), positive(3), W),
    Case("ldexp", np.ldexp, W, np.array([-2, 0, 1])),
    Case("select", lambda a, b: np.select([a > 1, a > 0], [a * b, b], 0.5), M, W),
    Case("choose", lambda i, a, b: np.choose(i, [a, b], mode="wrap"), np.array([0, 3, 1]), M, W),
    Case("piecewise", lambda x: np.piecewise(x, [x > 0], [x[0], x[1] * x[2]]), V),
    Case("nan_to_num", lambda x: np.nan_to_num(holes(x), nan=0.5), M),
]

SHAPES = [
    Case("moved axes", lambda x: [np.moveaxis(x, (0, 1), (-1, 0)), np.rollaxis(x, 2, 1)], T),
    Case("ravel", lambda x: [np.ravel(x, "F"), x.flatten(), la.matrix_transpose(x)], M),
    Case("atleast", each(np.atleast_1d, np.atleast_2d, np.atleast_3d), W),
    Case("broadcast_arrays", np.broadcast_arrays, normal(2, 1), W),
    Case("full_like", lambda a, b: np.full_like(a, b) * a, M, normal()),
    Case(
        "stacks",
        lambda a, b: each(np.hstack, np.vstack, np.dstack, np.column_stack)([a, b]),
        W,
        normal(3),
    ),
    Case("block", lambda a, b: np.block([[a, a[:, :1]], [b, b[0]]]), M, W),
    Case("append", lambda a, b: [np.append(a, b), np.insert(a, 1, b, 0)], M, W),
    Case("delete", lambda x: [np.delete(x, [0, 2]), np.insert(x, [3, 1], x[:2])], V),
    Case("split", lambda x: [*np.split(x, 2), *np.array_split(x, 3)], V),
    Case("splits", lambda x: [np.hsplit(x, [1])[1], np.vsplit(x, 2)[0], np.dsplit(x, 2)[1]], T),
    Case("unstack", lambda x: np.unstack(x, axis=1), M),
    Case("apply_along_axis", lambda x: np.apply_along_axis(lambda v: v * v[0], 0, x), M),
    Case("flips", each(np.flip, np.flipud, np.fliplr, np.rot90), M),
    Case("roll", lambda x: [np.roll(x, 2), np.roll(x, (1, -1), (0, 1))], M),
    Case("tile", lambda x: [np.tile(x, (2, 1, 2)), np.resize(x, (2, 4))], M),
    Case("repeat", lambda x: [x.repeat(2), np.repeat(x, [2, 0, 1], 1)], M),
    Case("meshgrid", np.meshgrid, V, W),
    Case("sliding_window_view", lambda x: sliding_window_view(x, 2, 1), M),
    Case("diagonals", each(np.diagonal, np.trace, la.diagonal, la.trace, offset=1), T),
    Case("diag", lambda a, b: [np.diag(a, 1), np.diag(b, -1), np.diagflat(b)], M, W),
    Case("triangles", lambda x: [np.tril(x), np.triu(x, -1)], T),
    Case("take", lambda x, i: np.take(x, i, 1), M, np.array([2, -1, 0])),
    Case(
        "take_along_axis", lambda x, i: np.take_along_axis(x, i, -1), M, np.array([[2, 2], [0, 1]])
    ),
    Case("compress", lambda x: [np.compress([1, 0, 1], x, 1), np.extract([0, 1, 1], x)], M),
    Case("bincount", lambda x: np.bincount([2, 0, 2], x).astype(x.dtype), W),
    Case("pad by copying", padded("constant", "edge", "wrap", "reflect"), M),
    Case("pad by statistics", padded("mean", "maximum", stat_length=2), M),
    Case("pad oddly", padded("symmetric", reflect_type="odd"), M / 4),
    Case("pad with a ramp", padded("linear_ramp", end_values=(1, 2)), M),
]

REDUCTIONS = [
    Case("prod with zeros", lambda x: [x.prod(), np.prod(x, 1)], M * [[0, 1, 0], [1, 0, 1]]),
    Case("cumprod with zeros", np.cumprod, np.array([1.5, -0.7, 0.0, 0.9, 0.0, 1.1])),
    Case("running", each(np.cumsum, np.cumprod, axis=0), M),
    Case("cumulative", each(np.cumulative_sum, np.cumulative_prod, include_initial=True), W),
    Case("extremes", each(np.ptp, np.amax, np.amin, axis=1), M),
    Case(
        "reductions with where",
        lambda x, mask: [
            *each(np.sum, np.prod, np.max, axis=0, where=mask, initial=0.05)(x),
            np.var(x, 1, where=mask),
        ],
        M,
        np.array([True, False, True]),
    ),
    Case("var and std", each(np.var, np.std, axis=(0, 2), ddof=1), T),
    Case("average", lambda a, w: np.average(a, 1, w, returned=True), M, positive(3)),
    Case("cov", lambda x, w: np.cov(x, aweights=w.real).astype(x.dtype), M, positive(3)),
    Case("corrcoef", lambda x: np.corrcoef(x, rowvar=False).astype(x.dtype), TALL),
    Case("sort", lambda x: [np.sort(x, 0), np.partition(x, (0, 1, 2)), np.median(x)], M),
    Case("quantile", lambda x: [np.quantile(x, [0.3, 1], 1), np.percentile(x, 45)], M),
    Case("nan sums", lambda x: each(np.nansum, np.nanprod, np.nanmax, np.nanmin)(holes(x), 0), M),
    Case("nan running", lambda x: each(np.nancumsum, np.nancumprod)(holes(x), 1), M),
    Case("nan moments", lambda x: each(np.nanmean, np.nanvar, np.nanstd)(holes(x)), M),
    Case("nanmedian", lambda x: [np.nanmedian(holes(x), 1), np.nanquantile(holes(x), 0.4)], M),
    Case("nanpercentile", lambda x: np.nanpercentile(holes(x), 80, axis=0), M),
    Case("ufunc reduce", each(np.add.reduce, np.maximum.reduce, np.logaddexp.reduce), M),
    Case("ufunc accumulate", each(np.multiply.accumulate, np.maximum.accumulate), V),
    Case("ufunc outer", each(np.multiply.outer, np.subtract.outer), V, W),
]

SAMPLES = [
    Case("linspace", lambda a, b: np.linspace(a, b, 3, axis=1), normal(), W),
    Case("logspace", each(np.logspace, np.geomspace, num=3), np.array(0.1), np.array(0.4)),
    Case("diff", lambda x: [np.diff(x, 2, prepend=x[0, 0]), np.ediff1d(x, to_end=x[0])], M),
    Case("gradient", lambda f, x: np.gradient(f, np.cumsum(x), edge_order=2), V, positive(4)),
    Case("trapezoid", np.trapezoid, M, W),
    Case("unwrap", lambda x: np.unwrap(x, period=1.0), V),
    Case("interp", np.interp, np.array([-2.0, 0.3, 1.4, 3.0]), np.array([-1.0, 0.5, 2.0]), W),
    Case("convolve", lambda a, v: [np.convolve(a, v), np.convolve(v, a, "valid")], V, W),
    Case("correlate", each(np.correlate, mode="same"), normal(2), V),
    Case("polyval", np.polyval, W, normal(2)),
    Case("polynomial arithmetic", each(np.polyadd, np.polysub, np.polymul), W, normal(2)),
    Case("polynomial calculus", each(np.polyder, np.polyint, np.poly, np.vander), W),
    Case("polyfit", lambda x, y: np.polyfit(x, y, 1), V, normal(4, seed=1)),
]

PRODUCTS = [
    Case("einsum", lambda a, b, c: np.einsum("bij,...i,j->...b", a, b, c), T, M, normal(2)),
    Case("einsum diagonal", lambda x: np.einsum("iji", x), T),
    Case("tensordot", lambda a, b: each(np.tensordot, la.tensordot, axes=(1, 1))(a, b), T, M),
    Case("outer", each(np.outer, la.outer, np.kron), normal(2), W),
    Case("inner", each(np.inner, np.vecdot, la.vecdot, la.matmul), M, W),
    Case("cross", each(np.cross, la.cross, np.vdot), normal(3), W),
    Case("multi_dot", lambda a, b: la.multi_dot([b, a.T, a]), M / 2, W),
]
if hasattr(np, "matvec"):
    PRODUCTS.append(Case("matvec", lambda a, b: [np.matvec(a, b), np.vecmat(b, a.T)], M, W))

LINALG = [
    Case("solve", lambda a, b: [la.solve(a, b[0]), la.solve(a, b.T)], SQUARES, M),
    Case("inv", lambda a: [la.inv(a), la.matrix_power(a, -3), la.matrix_power(a, 0)], SQUARES),
    Case("tensorsolve", lambda a, b: [la.tensorsolve(a, b), la.tensorinv(a, 1)], SQUARES[0], W),
    Case("det", lambda a: [la.det(a), la.slogdet(a).logabsdet], SQUARES / 2),
    Case("det singular", la.det, np.outer([1.0, 0.5, 0.25], [1.0, -0.5, 2.0])),
    Case("det large", la.det, np.eye(5) + normal(5, 5) / 5),
    Case("cholesky", lambda a: la.cholesky(gram(a), upper=True), SQUARES),
    Case("eigh", lambda a: [*squared(la.eigh(gram(a) / 4)), la.eigvalsh(gram(a), "U")], WIDE),
    Case("svd tall", lambda a: squared(la.svd(a, full_matrices=False)), TALL / 2),
    Case("svd wide and full", lambda a: [*squared(la.svd(a)), la.svdvals(a)], WIDE / 2),
    Case("qr tall and complete", lambda a: squared(la.qr(a, "complete")), T / 2),
    Case("qr wide", lambda a: squared(la.qr(a)), M),
    Case("pinv", lambda a: [la.pinv(a), la.pinv(a.T)], TALL),
    Case("lstsq", lambda a, b: [la.lstsq(a, b)[i] for i in (0, 1, 3)], TALL, V),
    Case("vector norms", lambda x: [la.norm(x), la.norm(x, 3, 0), la.vector_norm(x, ord=1)], M),
    Case("matrix norms", lambda x: [la.norm(x, "nuc"), la.matrix_norm(x, ord=1), la.cond(x)], M),
]

CASES = [*ELEMENTWISE, *SHAPES, *REDUCTIONS, *SAMPLES, *PRODUCTS, *LINALG]
