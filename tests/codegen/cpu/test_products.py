"""Emitted matrix products, at sizes that reach each edge of a tile and a block."""

import numpy as np
import pytest

from dezero.codegen.scheduling.steps import Call, Product
from dezero.kernels.linear import linear
from tests.codegen.cpu.helpers import assert_native_matches, normal, steps_of


@pytest.mark.parametrize(
    ("m", "k", "n", "dtype"),
    [
        (2, 2, 3, "f"),
        (13, 21, 43, "d"),
        (31, 523, 301, "f"),
        (541, 389, 77, "f"),
        (5, 99, 301, "f"),
        (900, 400, 1, "d"),
    ],
)
def test_products_of_plain_and_transposed_operands(m, k, n, dtype):
    def f(a, at, b, bt, bias):
        return np.maximum(a @ b + bias, 0), at.T @ bt.T

    inputs = [normal(*shape, dtype=dtype) for shape in [(m, k), (k, m), (k, n), (n, k), (n,)]]
    assert [type(step) for step in steps_of(f, *inputs)] == [Product, Product]
    assert_native_matches(f, *inputs, tolerance=2e-4 if dtype == "f" else 1e-12)


@pytest.mark.parametrize("shape", [(131, 40, 259), (5, 3, 7000), (70, 400, 501)])
def test_a_product_takes_over_a_long_loop(shape):
    def f(x, W, bias, residual):
        z = x @ W
        return z, np.tanh(z + bias) * residual[:, :1] + residual / (1 + z * z)

    m, k, n = shape
    inputs = [normal(*shape, dtype="d") for shape in [(m, k), (k, n), (n,), (m, n)]]
    assert [type(step) for step in steps_of(f, *inputs)] == [Product]
    assert_native_matches(f, *inputs, tolerance=1e-12)


def test_a_product_updates_a_weight_unless_it_reads_that_weight():
    def descend(W, x, gy):
        W -= 0.1 * (x.T @ gy)

    def square(W):
        W -= 0.01 * (W @ W)

    inputs = normal(190, 203), normal(9, 190), normal(9, 203)
    assert [type(step) for step in steps_of(descend, *inputs)] == [Product]
    assert_native_matches(descend, *inputs)
    assert_native_matches(square, normal(190, 190))


def test_a_product_is_not_moved_past_an_update_of_its_operand():
    def f(W, V):
        gV = W @ W
        W *= 0.5
        V -= gV

    assert_native_matches(f, normal(190, 190), normal(190, 190, seed=1), tolerance=1e-4)


@pytest.mark.parametrize("rows", [2, 30])
def test_half_precision_weights_are_read_as_they_are(rows):
    def f(x, W):
        return linear(x, W, None), linear(x, W.T, None)

    inputs = normal(rows, 190), normal(190, 190, dtype="e")
    assert [step.b.dtype for step in steps_of(f, *inputs)] == [np.float16] * 2
    assert_native_matches(f, *inputs, tolerance=1e-4)


@pytest.mark.parametrize(("k", "dtype"), [(16, "e"), (64, "e"), (64, "f")])
def test_sizes_that_leave_nothing_after_whole_vectors_of_any_width(k, dtype):
    a, b = normal(64, k, dtype=dtype), normal(k, 256, dtype=dtype)
    assert_native_matches(np.matmul, a, b, tolerance=1e-2 if dtype == "e" else 1e-4)


def test_half_precision_is_summed_in_float32():
    assert_native_matches(np.matmul, np.ones((3, 3000), "e"), np.ones((3000, 5), "e"))


def test_stacks_vectors_and_odd_strides():
    def f(x, W):
        v = W[0, 0]
        return x @ W, x[0, 0, ::-1, ::2] @ W[1, ::2, ::-1] + x[1, 0, :, :1], W[0] @ v, v @ W[0].T

    assert_native_matches(f, normal(2, 1, 7, 9), normal(3, 9, 5))


def test_nan_and_infinity_reach_only_their_own_rows_and_columns():
    a, b = normal(7, 5), normal(5, 19)
    a[6, 1], b[2, 18], a[0, 2] = np.nan, np.inf, 0
    assert_native_matches(np.matmul, a, b)


@pytest.mark.parametrize("a", [np.arange(9).reshape(3, 3), np.ones((3, 0))])
def test_integer_and_empty_products_are_left_to_numpy(a):
    b = a.T.copy()
    assert [type(step) for step in steps_of(np.matmul, a, b)] == [Call]
    assert_native_matches(np.matmul, a, b)
