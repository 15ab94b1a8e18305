"""Eager matrix products, at sizes that reach each edge of a tile, a block and a task."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dezero
import dezero.functions as F
from dezero.kernels import linear
from dezero.kernels.dispatch import load_tuned
from tests.kernels.compare import assert_tuned_matches, both_widths, randn

native = pytest.mark.skipif(not load_tuned("cpu"), reason="needs the extra 'fast'")


def spaced(x):
    """A view with NaN around each of its rows."""
    room = np.full((2 * len(x) + 2, x.shape[1] + 2), np.nan, x.dtype)
    room[1:-1:2, 1:-1] = x
    return room[1:-1:2, 1:-1]


LAYOUTS = [
    np.ascontiguousarray,
    np.asfortranarray,
    spaced,
    lambda x: spaced(x.T).T,
    lambda x: x[::-1].copy()[::-1],
    lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    lambda x: np.broadcast_to(x[:1], x.shape),
]


def half(name):
    return np.dtype(pytest.importorskip("ml_dtypes").bfloat16 if name == "bfloat16" else name)


@native
@both_widths
@pytest.mark.parametrize(
    "m, k, n",
    [
        (1, 1, 1),
        (3, 77, 1100),
        (12, 5, 19),
        (700, 9, 1),
        (13, 800, 421),
        (531, 390, 17),
        (50, 1, 70),
    ],
)
def test_every_layout(dtype, m, k, n):
    x, W, b = randn(dtype, m, k), randn(dtype, k, n), randn(dtype, 2 * n)[::2]
    for layout in LAYOUTS:
        assert_tuned_matches(linear.linear, layout(x), W, b)
        assert_tuned_matches(linear.linear, layout(x), layout(W), None)


@native
@both_widths
@pytest.mark.parametrize("order", "CF")
def test_every_edge_of_a_tile(dtype, order):
    x, W, b = randn(dtype, 19, 21), randn(dtype, 21, 67).copy(order), randn(dtype, 67)
    want, tuned = x @ W + b, linear.linear.tuned["cpu"]
    for m in range(1, 20):
        errors = [abs(tuned(x[:m], W[:, :n], b[:n]) - want[:m, :n]).max() for n in range(1, 68)]
        assert max(errors) < 500 * np.finfo(dtype).eps


@native
@pytest.mark.parametrize(
    "left, right",
    [
        ((3, 7, 20, 33), (3, 7, 33, 18)),
        ((2, 1, 4, 20, 9), (3, 1, 9, 5)),
        ((20, 9), (3, 9, 5)),
        ((5, 2, 9), (5, 9, 40)),
        ((9,), (3, 9, 5)),
        ((3, 20, 9), (9,)),
    ],
)
def test_stacks_and_vectors(left, right):
    a, b = randn("f", *left), randn("f", *right)
    assert assert_tuned_matches(linear.matmul, a, b).base is None
    assert_tuned_matches(linear.matmul, a.T.copy().T, b.T.copy().T)
    assert_tuned_matches(linear.matmul, a[::-1], b[::-1])


@native
@pytest.mark.parametrize("rows", [5, 103])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_value_stays_in_its_row_or_column(rows, order, value):
    x, W, b = randn("f", rows, 41), randn("f", 41, 77), randn("f", 77)
    x[-1, -1] = W[-1, -1] = value
    x[0, -1] = 0
    y = assert_tuned_matches(linear.linear, x.copy(order), W.copy(order), b)
    assert np.isfinite(y[:-1, :-1]).all()
    assert np.isnan(y[0, -1])


@native
@pytest.mark.parametrize("shape", [(4, 500, 3000), (600, 500, 300), (1100, 40, 30)])
def test_any_number_of_threads_gives_the_same_bits(shape):
    x, W, before = randn("f", *shape[:2]), randn("f", *shape[1:]), dezero.get_num_threads()
    results = []
    try:
        for threads in (1, 2, 7, 16):
            dezero.set_num_threads(threads)
            results.append(assert_tuned_matches(linear.linear, x, W, None))
    finally:
        dezero.set_num_threads(before)
    assert all(np.array_equal(y, results[0]) for y in results)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
@pytest.mark.parametrize("m, k, n", [(2, 3000, 3), (3, 3000, 101), (20, 3000, 19)])
def test_half_precision_is_summed_in_float32(name, m, k, n):
    """In its own dtype, a sum of ones would stop growing at 2048 or at 256."""
    dtype = half(name)
    x, W = (np.random.randint(1, 3, shape).astype(dtype) for shape in [(m, k), (k, n)])
    want = x.astype("f") @ W.astype("f") + 1
    for order in "CF":
        y = linear.linear(x.copy(order), W.copy(order), np.ones(n, dtype))
        assert_array_equal(y, want.astype(dtype), strict=True)
        y = linear.linear(x.astype("f"), W.copy(order), np.ones(n, "f"))
        assert_array_equal(y, want, strict=True)


@native
def test_half_precision_weights_are_not_expanded():
    x, W = randn("f", 3, 1000), np.ones((1000, 1000), np.float16)
    linear.linear(x, W, None)
    tracemalloc.start()
    try:
        linear.linear(x, W, None)
        assert tracemalloc.get_traced_memory()[1] < W.nbytes / 10
    finally:
        tracemalloc.stop()


@native
def test_unusual_operands_are_left_to_numpy():
    x, W, b = randn("f", 200, 200), randn("f", 200, 200), randn("f", 200)
    for args in [
        (x, W.astype(W.dtype.newbyteorder()), b),
        (x, W, b.astype("d")),
        (x, W, b[:1]),
        (x, W, x),
        (x, W, 2.0),
        (x[:, :0], W[:0], b),
        (x.astype(int), W.astype(int), None),
    ]:
        assert linear.linear.tuned["cpu"](*args) is NotImplemented
        assert_allclose(linear.linear(*args), linear.linear.reference(*args))
    with pytest.raises(ValueError, match="mismatch"):
        linear.linear(x, W[:199], b)


@native
@pytest.mark.parametrize("m, k, n", [(20, 400, 500), (100, 1000, 10), (1, 700, 800)])
def test_all_products_of_a_layer_reach_native_code(monkeypatch, m, k, n):
    served = []

    def spy(*args, tuned=linear.linear.tuned["cpu"]):
        served.append((result := tuned(*args)).shape)
        return result

    monkeypatch.setitem(linear.linear.tuned, "cpu", spy)
    x, W = dezero.Variable(randn("d", m, k)), dezero.Variable(randn("d", k, n))
    gy = randn("d", m, n)
    (F.linear(x, W) * gy).backward()
    assert served == [(m, n), (m, k), (k, n)]
    assert_allclose(x.grad.data, gy @ W.data.T, atol=1e-10)
    assert_allclose(W.grad.data, x.data.T @ gy, atol=1e-10)


@pytest.mark.parametrize("product", [F.linear, F.matmul])
def test_the_gradient_of_a_tied_weight_needs_no_transposing(product):
    x, table = randn("d", 2, 5, 7), dezero.Variable(randn("d", 9, 7))
    gy = randn("d", 2, 5, 9)
    (product(x, table.T) * gy).backward()
    assert table.grad.data.flags.c_contiguous
    assert_allclose(table.grad.data, np.einsum("abo,abi->oi", gy, x))
