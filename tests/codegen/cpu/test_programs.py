"""The table of operations and random programs, as native code against the replay."""

import os

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dezero.kernels import indexing
from tests.cases import all_cases
from tests.codegen.cpu.helpers import assert_native_matches, normal
from tests.ir.test_table import derivatives

# Each compile takes a fifth of a second. After changing the compiler, set DEZERO_THOROUGH=1.
THOROUGH = os.environ.get("DEZERO_THOROUGH") == "1"
CASES = all_cases()


@pytest.mark.parametrize("case", CASES[:: 1 if THOROUGH else len(CASES) // 20], ids=repr)
def test_operation_and_gradient(case):
    assert_native_matches(derivatives(case, 1), *case.inputs, tolerance=1e-9)


def add_in_place(a, b, state):
    state += np.tanh(a) * 0.5
    return state.copy()


def set_block(a, b, state):
    y = a.copy()
    y[1:3, 1:] = b[:2, :1]
    return y


def padded_rows(a, b, state):
    rows = [(a[0], 0), (b[1], 2), (a[2], 2), (b[:2], slice(1, 3))]
    return sum(indexing.scatter(row, a.shape, index) for row, index in rows)


# Each makes a square matrix from two others, so that any may follow any.
MOVES = [
    lambda a, b, _: a + b,
    lambda a, b, _: a * b.T,
    lambda a, b, _: np.tanh(a) - b[::-1],
    lambda a, b, _: np.where(a > b + 0.01, a, b[0]),
    lambda a, b, _: a - b.max(axis=1, keepdims=True),
    lambda a, b, _: a * b.mean(axis=0),
    lambda a, b, _: a / (1 + (b * b).sum()),
    lambda a, b, _: a @ b / len(a),
    lambda a, b, _: (a.T @ b + b @ a.T + a @ a) / len(a),
    lambda a, b, _: np.tanh(a[:, :2] @ b[:2]) * (a[:, :2] @ a[1:3]),
    lambda a, b, _: a + b @ a[0] / len(a),
    lambda a, b, _: a.T,
    lambda a, b, _: (a.reshape(-1) * b.T.reshape(-1)).reshape(a.shape),
    lambda a, b, _: np.concatenate([a[:, 1:] * 2, b[:, :1]], axis=1),
    lambda a, b, _: np.stack([a, b.T]).sum(axis=0),
    lambda a, b, _: np.concatenate([a, b])[1 : len(a) + 1],
    lambda a, b, _: np.sort(a, axis=0),
    lambda a, b, _: np.broadcast_to(a[:, :1], a.shape),
    add_in_place,
    set_block,
    padded_rows,
]
PICK = st.integers(0, 30)


@settings(
    max_examples=300 if THOROUGH else 15,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    n=st.sampled_from([3, 8, 11]),
    moves=st.lists(st.tuples(st.sampled_from(MOVES), PICK, PICK), min_size=4, max_size=12),
    fortran=st.booleans(),
)
def test_random_programs(n, moves, fortran):
    def f(*inputs):
        values, unread = list(inputs), set()
        for move, *picks in moves:
            i, j = (len(values) - 1 - pick % len(values) for pick in picks)
            unread = unread - {i, j} | {len(values)}
            values.append(move(values[i], values[j], inputs[picks[0] % 2]))
        return tuple(values[i] for i in sorted(unread))

    x, y = (normal(n, n, dtype=np.float64, seed=seed) for seed in range(2))
    assert_native_matches(f, x, np.asfortranarray(y) if fortran else y, tolerance=1e-9)
