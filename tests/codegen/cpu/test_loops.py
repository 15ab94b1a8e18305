"""Fused loops against the replay: instructions, reductions, layouts and threads."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dezero.codegen import backend
from dezero.codegen.cpu import instructions
from dezero.codegen.scheduling.steps import Call
from dezero.kernels import indexing
from tests.codegen.cpu.helpers import assert_native_matches, normal, steps_of, traced

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 100.0, -1e30, 1e-40, np.inf, -np.inf, np.nan]


def all_native(f, *inputs):
    return not any(isinstance(step, Call) for step in steps_of(f, *inputs))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "u1", "?"])
def test_every_instruction_on_every_pair_of_special_values(dtype):
    dtype = np.dtype(dtype)
    values = np.array(SPECIAL if dtype.kind == "f" else [0, 1, -1, 7, -128, 200]).astype(dtype)
    x, y = map(np.array, zip(*itertools.product(values, values), strict=True))
    names = [name for name, (kinds, _) in instructions.EMITTERS.items() if dtype.kind in kinds]
    ufuncs = [getattr(np, name) for name in names if name not in ("where", "multiply_add")]

    def f(x, y):
        casts = [
            x.astype(to)
            for to in ("f4", "f8", "?", "i8", "i1")
            if dtype.kind != "f" or "i" not in to
        ]
        return *[u(*(x, y)[: u.nin]) for u in ufuncs], np.where(x < y, x, y), *casts

    assert all_native(f, x, y)
    assert_native_matches(f, x, y)


def test_constant_powers_treat_special_values_as_numpy_does():
    def f(x):
        return tuple(x**n for n in (-2, -1, 0, 1, 2, 3, 4, 2.5))

    x = np.array(SPECIAL)
    assert_native_matches(f, x)
    assert_native_matches(lambda x: (x**0.5,), x[x != -np.inf])  # on which NumPy's versions differ


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_polynomials_are_within_four_units_in_the_last_place(dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    low, high = np.log(info.smallest_subnormal), np.log(info.max)
    sizes = np.exp(rng.uniform(low, high, 20_000))
    wide, near = rng.uniform(low - 5, high + 5, 20_000), rng.standard_normal(20_000)
    x = np.concatenate([sizes, -sizes, wide, 3 * near, 1 + near / 100, SPECIAL]).astype(dtype)
    functions = np.exp, np.tanh, np.log, np.log1p
    results = backend.build(traced(lambda x: tuple(f(x) for f in functions), x))(x)
    for f, y in zip(functions, results, strict=True):
        with np.errstate(all="ignore"):
            exact = f(x.astype(np.longdouble))
            rounded = exact.astype(dtype)
        finite = np.isfinite(rounded)
        assert_array_equal(y[~finite], rounded[~finite])
        assert (abs(y[finite] - exact[finite]) / np.spacing(abs(rounded[finite]))).max() <= 4, f


def test_reductions_along_every_set_of_axes_and_with_nan():
    def f(x, n):
        subsets = [s for size in (1, 2, 3) for s in itertools.combinations(range(3), size)]
        y = x * 2
        sums = [y.sum(axis=axes) for axes in subsets]
        return *sums, y.max(axis=(0, 2)), y.min(axis=1), y.T.max(axis=0), n.max(), n.sum(axis=0)

    x, n = normal(3, 5, 19), -np.arange(1, 34).reshape(3, 11)
    x[1, 2, 18], x[2, 0, 3] = np.nan, np.inf
    assert all_native(f, x, n)
    assert_native_matches(f, x, n)


def test_a_long_float32_sum_is_as_accurate_as_numpys():
    x = np.full((1 << 19, 3), 0.1, np.float32)
    assert_native_matches(lambda x: (x.sum(), (x * x[0]).sum()), x, tolerance=3e-6)


def test_views_with_any_strides():
    def f(x, y):
        mixed = x[::-1, 1::2].T + y[:4, None, 0]
        return mixed, x.T.reshape(-1) * 2, np.concatenate([x.T, y[:, :5]], axis=1), x[2, ::-3]

    assert_native_matches(f, normal(5, 9), normal(9, 7))


def test_inputs_may_change_their_strides_between_calls():
    def f(p, g):
        p -= g
        return p * 2

    x = normal(6, 10)
    run = assert_native_matches(f, np.asfortranarray(x), x)
    unaligned = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    for p in (x.copy(), np.ones((12, 10), x.dtype)[::-2], unaligned):
        g = np.broadcast_to(x[0], x.shape)
        expected = p - g
        assert_array_equal(run(p, g)[0], expected * 2)
        assert_array_equal(p, expected)


def test_loops_that_threads_share():
    def f(x):
        y = np.tanh(x)
        return y.sum(axis=1), np.exp(x[1:]), (x * x).sum(axis=0)

    assert_native_matches(f, normal(301, 499), tolerance=1e-4)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_half_precision_is_converted_as_numpy_does(name):
    dtype = np.dtype(name if name == "float16" else pytest.importorskip("ml_dtypes").bfloat16)
    halves = np.arange(1 << 16).astype(np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        exact = halves.astype(np.float32)
        ties = exact[:-1] / 2 + exact[1:] / 2
        near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
        singles = np.concatenate([exact, ties, *near, SPECIAL, [65519, 65520]], dtype=np.float32)

        def f(x, y):
            return x.astype(np.float32), y.astype(x.dtype), x * x[::-1] + x, np.where(x > 1, x, -x)

        assert all_native(f, halves, singles)
        results = backend.build(traced(f, halves, singles))(halves, singles)
        for y, wanted in zip(results, f(halves, singles), strict=True):
            assert y.dtype == wanted.dtype
            assert_array_equal(y.astype(np.float32), wanted.astype(np.float32))


@pytest.mark.parametrize("row", [(), (3, 50)])
def test_gather_and_scatter_of_rows(row):
    def f(table, ids):
        rows = indexing.gather(table * 2, ids)
        return rows, indexing.scatter(rows + 1, table.shape, ids.T[::-1].T) * 3

    table, ids = normal(11, *row), np.random.randint(-11, 11, (40, 13)).astype(np.int16)
    assert all(step.condition for step in steps_of(f, table, ids) if isinstance(step, Call))
    run = assert_native_matches(f, table, ids)
    for wrong in (11, -12):
        ids[5, 5] = wrong
        with pytest.raises(IndexError):
            run(table, ids)


def test_integer_division_rounds_down_and_never_traps():
    numbers = np.array([0, 1, -1, 2, -2, 7, -7, 127, -128], np.int8)
    x, y = np.repeat(numbers, len(numbers)), np.tile(numbers, len(numbers))

    def f(x, y):
        return x // y, x % y

    assert all_native(f, x, y)
    assert_native_matches(f, x, y)
