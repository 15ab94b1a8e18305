"""The interpreter for long programs of small arrays, against NumPy."""

import numpy as np
import pytest

import dezero
from dezero.codegen import backend
from dezero.codegen.cpu import scalars
from dezero.ir import trace_program


def mixed(A, x, n):
    B = np.concatenate([A.T[::-1], np.broadcast_to(x, (2, 2))]).astype(np.float64)
    B[1::2, 0] = n * 2 + 0
    y = np.where(B > 0, np.tanh(B), B**2) @ np.stack([A, 2 * A])
    x += y[1, 2, :2].astype(x.dtype) / 3
    return y.sum(axis=(0, 2)), y.max(axis=1), B.prod(), B < 1, n - 1, A[-1, 0] * 0.1


def test_every_kind_of_node(monkeypatch):
    monkeypatch.setattr(scalars, "MIN_NODES", 0)
    monkeypatch.setattr(scalars, "MAX_ELEMENTS_PER_NODE", 100)
    args = np.random.randn(2, 3).astype("f"), np.random.randn(2).astype("f"), np.array(3, np.int16)
    run, copies = scalars.interpreted(trace_program(mixed, *args)), [x.copy() for x in args]
    for got, want in zip([*run(*args), *args], [*mixed(*copies), *copies], strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(got, want, 1e-6)


@pytest.mark.parametrize(("f", "size"), [(np.sort, 2), (np.exp, 100), (np.argmax, 2)])
def test_other_programs_are_left_to_the_compiler(f, size, monkeypatch):
    monkeypatch.setattr(scalars, "MIN_NODES", 0)
    assert scalars.interpreted(trace_program(f, np.ones(size))) is None


def test_an_unrolled_loop_is_not_fused(monkeypatch):
    def f(p):
        y = p
        for _ in range(150):
            y = y + 0.01 * np.stack([y[1] * p[0], -np.sin(y[0]) * p[1]])
        return y[0]

    monkeypatch.delattr(backend, "schedule")
    compiled = dezero.compile(dezero.grad(f))
    for p in np.random.randn(3, 2):
        np.testing.assert_allclose(compiled(p), dezero.grad(f)(p))
