"""Emitted matrix products, at sizes that reach each edge of a tile and a block."""

import numpy as np
import pytest

from dezero.compiler.lowering.steps import Call, Product
from tests.compiler.native.helpers import assert_native_matches, normal, steps_of


@pytest.mark.parametrize(
    ("m", "k", "n", "dtype"),
    [(2, 2, 3, "f"), (13, 21, 43, "d"), (31, 523, 301, "f"), (205, 259, 77, "f")],
)
def test_products_of_plain_and_transposed_operands(m, k, n, dtype):
    def f(a, at, b, bt, bias):
        return a @ b + bias, at.T @ bt.T

    inputs = [normal(*shape, dtype=dtype) for shape in [(m, k), (k, m), (k, n), (n, k), (n,)]]
    assert [type(step) for step in steps_of(f, *inputs)] == [Product, Product]
    assert_native_matches(f, *inputs, tolerance=2e-4 if dtype == "f" else 1e-12)


def test_stacks_vectors_and_odd_strides():
    def f(x, W):
        v = W[0, 0]
        return x @ W, x[0, 0, ::-1, ::2] @ W[1, ::2, ::-1] + x[1, 0, :, :1], W[0] @ v, v @ W[0].T

    assert_native_matches(f, normal(2, 1, 7, 9), normal(3, 9, 5))


def test_nan_and_infinity_reach_only_their_own_rows_and_columns():
    a, b = normal(7, 5), normal(5, 19)
    a[6, 1], b[2, 18], a[0, 2] = np.nan, np.inf, 0
    assert_native_matches(np.matmul, a, b)


@pytest.mark.parametrize(
    "a", [np.ones((600, 600)), np.arange(9).reshape(3, 3), np.ones((3, 3), "e"), np.ones((3, 0))]
)
def test_huge_integer_half_and_empty_products_are_left_to_numpy(a):
    b = a.T.copy()
    assert [type(step) for step in steps_of(np.matmul, a, b)] == [Call]
    assert_native_matches(np.matmul, a, b)
