"""A compiled step that writes to a key-value cache and attends to it."""

import numpy as np
import pytest

from dezero.codegen import backend
from dezero.codegen.scheduling.steps import Call, Custom
from dezero.ir.tracer import trace_program
from dezero.kernels.attention import attention, store_position
from tests.kernels.compare import needs_native, randn

pytestmark = needs_native


def compiled(f, *arrays):
    """The native version of `f` with each kernel kept whole, and its steps."""
    program = trace_program(f, *arrays, keep=lambda kernel, args: True)
    return backend.build(program), backend.schedule(program, {}).steps


def is_all_native(steps):
    return all(step.condition for step in steps if isinstance(step, Call))


@pytest.mark.parametrize(
    ("dtype", "heads", "key_heads", "mask_heads", "D", "E"),
    [
        (np.float32, (2, 3, 7), (2, 3, 1), (2, 1, 1), 64, 80),
        (np.float64, (4,), (4,), (4,), 6, 3),
        (np.float16, (2, 3), (2, 1), (2, 3), 24, 16),
    ],
)
def test_one_query_reads_only_what_the_mask_shows(dtype, heads, key_heads, mask_heads, D, E):
    q = randn(dtype, *heads, 1, D)
    k, v = randn(dtype, *key_heads, 70, D), randn(dtype, *key_heads, 70, E)
    mask = np.random.rand(*mask_heads, 1, 70) < 0.6
    mask[..., 5], mask[1] = False, False
    k[..., 5, :], v[..., 5, :] = np.nan, np.inf
    run, steps = compiled(lambda *xs: attention(*xs, True, 0.3), q, k, v, mask)
    assert is_all_native(steps)
    (y,), want = run(q, k, v, mask), attention.reference(q, k, v, mask, True, 0.3)
    assert y.dtype == dtype and not y[1].any()
    np.testing.assert_allclose(y, want, atol=20 * np.finfo(dtype).eps)
    mask[..., 5] = True
    assert np.isnan(run(q, k, v, mask)[0]).all()


def step(keys, values, slot, q):
    store_position(keys, values, slot, 2 * q, 3 * q)
    return attention(q, keys, values, None, False, 0.5)


def cache_and_query():
    return randn(np.float32, 2, 9, 20), randn(np.float32, 2, 9, 20), randn(np.float32, 2, 1, 20)


def test_the_cache_is_written_in_place():
    keys, values, q = cache_and_query()
    run, steps = compiled(step, keys, values, np.array([0]), q)
    assert is_all_native(steps)
    assert all(isinstance(s, Custom) for s in steps if any(x.size == keys.size for x in s.writes))
    copies = keys.copy(), values.copy()
    for slot in np.array([[4], [-1], [0]]):
        np.testing.assert_allclose(run(keys, values, slot, q)[0], step(*copies, slot, q), atol=1e-5)
        np.testing.assert_array_equal([keys, values], copies)
        keys = np.asfortranarray(keys)  # which is copied, and must be copied back
    with pytest.raises(IndexError):
        run(keys, values, np.array([9]), q)
    np.testing.assert_array_equal([keys, values], copies)


def test_old_contents_that_are_still_needed_survive():
    def change(keys, values, slot, q):
        before = keys * 2
        store_position(keys, values, slot, q, q)
        return keys * 2 - before

    (keys, values, q), slot = cache_and_query(), np.array([3])
    want = change(keys.copy(), values.copy(), slot, q)
    run, _ = compiled(change, keys, values, slot, q)
    np.testing.assert_array_equal(run(keys, values, slot, q)[0], want)
