"""State, failures, and the calls to Python between native stretches."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dezero.codegen import backend
from dezero.codegen.cpu import linking, scratch
from dezero.codegen.scheduling.steps import Call
from dezero.ir import Trace, declare, trace_program
from dezero.ir.numbers import Number
from dezero.kernels import indexing, random, updates
from dezero.kernels.checks import check_range
from dezero.kernels.dispatch import primitive
from tests.codegen.cpu.helpers import assert_native_matches, normal, steps_of, traced


def swap(a, b):
    a[...], b[...] = b.copy(), a.copy()


def swap_unlike_shapes(a, b):
    a[...], b[...] = a + b.sum(axis=0), b * a[::-1]


def transpose(a, b):
    a[...] = a.T + b


def shift(a, b):
    a[1:] = a[:-1] * 2
    b[1:3, 2:] += 1


def old_and_new(a, b):
    old = a.copy()
    a += b
    return old, a, a, b.T


@pytest.mark.parametrize("f", [swap, swap_unlike_shapes, transpose, shift, old_and_new])
def test_updates_read_the_old_state(f):
    assert_native_matches(f, normal(11, 11), normal(11, 11, seed=1))


@pytest.mark.parametrize("bad", [-1, 5, 2**40])
def test_a_label_out_of_range_raises_and_changes_nothing(bad):
    def f(p, t):
        p += 1
        return p * check_range(t, 0, 4, "labels")

    p, t = np.zeros(21), np.arange(21) % 5
    run = assert_native_matches(f, p, t)
    t[20] = bad
    with pytest.raises(ValueError, match=f"labels must lie in .* one is {bad}"):
        run(p, t)
    assert not p.any()
    assert_array_equal(run(p, t % 5)[0], t % 5)


def test_an_index_out_of_range_raises_and_changes_nothing():
    def f(p, table, ids):
        p *= 2
        return indexing.gather(table * 2, ids) + 1

    p, table = np.ones(3), normal(4, 3)
    run = assert_native_matches(f, p, table, np.array([3, -4]))
    with pytest.raises(IndexError):
        run(p, table, np.array([0, 4]))
    assert_array_equal(p, 1)


def test_what_has_no_emitter_runs_between_native_stretches():
    def f(x):
        y = np.sort(x * 2, axis=1) + random.uniform(x, x.shape)
        half = (y * y).astype(np.float16) + 1
        return np.cumsum(y.T, axis=0) * random.uniform(x, (1,)), half, y.argmax(), y[:0] * 2

    assert_native_matches(f, normal(4, 6))


def test_an_update_kernel_that_is_kept_whole_works_on_copies():
    def f(p, g, t):
        updates.sgd(p, g, 0.5)
        check_range(t, 0, 1, "labels")

    p, g = np.ones(4), np.ones(4)
    run = backend.build(trace_program(f, p, g, np.zeros(1), keep=lambda *_: True))
    with pytest.raises(ValueError, match="labels"):
        run(p, g, np.full(1, 2.0))
    run(p, g, np.zeros(1))
    assert_array_equal(p, 0.5)


def opaque(function):
    kernel = primitive()(function)
    declare(kernel, lambda x: (x.shape, x.dtype))
    return kernel


def test_a_kernel_may_return_its_argument():
    same = opaque(lambda x: x)

    def f(x):
        y, old = same(x * 2), same(x)
        x += 1
        return np.sort(x * 3) + y, same(y), y, old

    assert_native_matches(f, normal(8))


def test_a_result_of_the_wrong_shape_is_refused_before_native_code_reads_it():
    short, x = opaque(lambda x: x[:1].copy()), normal(8)
    with pytest.raises(ValueError, match=r"\(8,\) now has \(1,\)"):
        backend.build(traced(lambda x: short(x) * 2, x))(x)


def test_loops_follow_the_layout_that_a_kernel_returns():
    seen = []
    permute = opaque(lambda x: seen.append(x.flags.f_contiguous) or np.asfortranarray(x))
    assert_native_matches(lambda x: permute(permute(x) * 2 + x[0, 0]), normal(16, 16, 17))
    assert seen == [False, True] * 5  # a rehearsal, then two calls each of native code and replay


def test_a_rehearsal_draws_no_random_numbers():
    permute = opaque(np.asfortranarray)
    assert_native_matches(lambda x: permute(x * random.uniform(x, x.shape)), normal(16, 16, 17))


def test_functions_share_one_arena_which_goes_with_the_last(monkeypatch):
    monkeypatch.setattr(scratch, "_living", weakref.WeakValueDictionary())
    runs = [assert_native_matches(lambda x: np.sort(x * 2), normal(n)) for n in (900, 5000, 70)]
    assert [len(block) // 1000 for block in scratch.shared().spare] == [20]
    runs.clear()
    gc.collect()
    assert not scratch.shared().spare


def test_a_program_with_many_kernels_shares_them_or_is_replayed(monkeypatch):
    made, compile_all = [], linking._compile
    monkeypatch.setattr(linking, "MANY_KERNELS", 3)
    monkeypatch.setattr(linking, "MAX_KERNELS", 3)
    monkeypatch.setattr(linking, "_compile", lambda xs: made.append(len(xs)) or compile_all(xs))
    assert_native_matches(lambda x: tuple(x[:n].sum() for n in range(2, 70, 9)), normal(70))
    assert made == [1]
    functions = np.exp, np.tanh, np.negative, np.abs, np.square
    assert_native_matches(lambda x: tuple(f(x[i:]) for i, f in enumerate(functions)), normal(8))
    assert made == [1]


def test_numbers_may_change_between_calls():
    trace = Trace()
    x, rate, count = trace.input((3,), "f"), Number(trace, 0.5), Number(trace, 2)
    run = backend.build(trace.program([x * rate + count, np.roll(x, 1) * rate]))
    scaled, rolled = run(np.arange(3, dtype="f"), 3.0, 7)
    assert (scaled.tolist(), rolled.tolist()) == ([7, 10, 13], [6, 0, 3])


def test_a_small_step_is_one_native_call():
    def f(W, x, t):
        g = np.tanh(x @ W) - check_range(t, 0, 1, "targets")
        updates.sgd(W, x.T @ g, 0.1)
        return (g * g).mean()

    steps = steps_of(f, normal(3, 4), normal(5, 3), normal(5, 4))
    assert all(step.condition for step in steps if isinstance(step, Call))


def test_threads_may_share_a_function():
    xs = [normal(64, 64, seed=seed) / 8 for seed in range(40)]
    run = assert_native_matches(lambda x: np.tanh(x @ x) @ x, xs[0])
    with ThreadPoolExecutor(4) as pool:
        for x, (y,) in zip(xs, pool.map(run, xs), strict=True):
            assert_allclose(y, np.tanh(x @ x) @ x, atol=1e-5)


def test_without_the_fast_extra_the_program_is_replayed(monkeypatch):
    monkeypatch.setenv("DEZERO_FAST", "0")
    monkeypatch.setattr(backend, "schedule", None)
    assert_native_matches(old_and_new, normal(3, 3), normal(3, 3, seed=1))
