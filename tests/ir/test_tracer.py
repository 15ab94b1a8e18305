"""Plain NumPy code on Tracers: promotion, indexing, views and writes in place."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose

from dezero.ir import CompileError, trace_program
from dezero.ir.replay import replay

seeded = settings(max_examples=100, derandomize=True, deadline=None, database=None)
X = np.arange(24.0).reshape(2, 3, 4) / 4


def agree(f, *inputs):
    """The results of `f`, and what it leaves in its inputs, are those of the replay."""
    eager, replayed = [x.copy() for x in inputs], [x.copy() for x in inputs]
    program = trace_program(f, *inputs)
    expected, results = f(*eager), replay(program)(*replayed)
    expected = expected if type(expected) is tuple else [] if expected is None else [expected]
    assert [(y.shape, y.dtype) for y in program.outputs] == [(y.shape, y.dtype) for y in results]
    for got, wanted in zip([*results, *replayed], [*expected, *eager], strict=True):
        assert_allclose(got, np.asarray(wanted), rtol=1e-3, strict=True)


FUNCTIONS = [
    lambda x: (x + 1, x * 0.5, x / 2, x**2, x // 2, x > 300, x * np.float32(2), divmod(x, 3)[1]),
    lambda x: (
        x.sum(),
        x.mean(0),
        x.var((0, 2), ddof=1),
        x.std(keepdims=True),
        x[0, :, :2].prod(1),
    ),
    lambda x: (x.max(-1), x.argmin(), x.argmax(1, keepdims=True), x.any(0), np.all(x > 1)),
    lambda x: (np.where(x > 1, x, 0), np.where(x, 1.5, x), x.clip(1, 3), np.add.reduce(x)),
    lambda x: (x @ x[0, 0], x[0, :, 0] @ x, x[0].dot(x[1].T), np.outer(x[0, 0], [1, 2])),
    lambda x: (np.moveaxis(x, 0, -1), x.reshape(4, -1, order="F"), *np.split(x, [1, 3], 2)),
    lambda x: (np.stack([x, x + 0.5], -1), np.concatenate([x, X], None), np.flip(x, 1)),
    lambda x: (np.take(x, [2, 0], 1), np.full_like(x, x[0, 0, 1]), np.linalg.norm(x, axis=1)),
    lambda x: (np.pad(x, 1), np.einsum("ijk,ilk->jl", x, x), np.sort(x, None), x.cumsum(1)),
]


@pytest.mark.parametrize("f", FUNCTIONS)
@pytest.mark.parametrize("dtype", ["float32", "int64", "uint8"])
def test_functions(f, dtype):
    agree(f, X.astype(dtype))


@st.composite
def mixed_indices(draw):
    items = [0, -1, slice(None), slice(None, None, -2), [1, 0], [[0], [1]], np.array(1)]
    index = draw(st.lists(st.sampled_from(items), max_size=3))
    for extra in draw(st.sampled_from([(), (None,), (...,), (None, ...)])):
        index.insert(draw(st.integers(0, len(index))), extra)
    return tuple(index)


@seeded
@given(arrays.basic_indices(X.shape, allow_newaxis=True) | mixed_indices())
def test_reading_and_writing_at_an_index(index):
    def f(x):
        before = x[index]
        x[index] = -2 * x[index]
        return before

    agree(f, X)


def write_through_views(x):
    row, flat = x.T[1], x.reshape(-1)
    row *= 2
    flat[::5] += 100
    x[1, 0] = row[0, 0]
    return row, flat


def scalars_are_immutable(x):
    total = same = x.sum()
    element = x[0, 0, 1]
    same += 1
    element += 1
    x += 1
    return total, same, element


def masks_and_repeats(x):
    x[x > 3] = 0
    np.add.at(x, (0, [1, 1, 2]), 1.5)
    np.copyto(x[1], x[0], where=x[0] > 1)
    np.multiply(x, 2, out=x)


@pytest.mark.parametrize("f", [write_through_views, scalars_are_immutable, masks_and_repeats])
def test_writes_in_place(f):
    agree(f, X)


def test_inputs_that_are_exchanged():
    def swap(a, b):
        old = a.copy()
        a[...], b[...] = b, old

    agree(swap, X, -X)


def test_a_reshape_that_may_have_copied():
    def f(x):
        flat = x.T.reshape(-1)
        flat += 1
        return x

    with pytest.raises(CompileError, match="may or may not share"):
        trace_program(f, X)


def test_a_shape_that_turns_out_to_depend_on_the_data():
    run = replay(trace_program(lambda x, i: np.delete(x, i), np.ones(4), np.array([0, 0])))
    with pytest.raises(CompileError, match="depends on the data"):
        run(np.ones(4), np.array([0, 1]))
