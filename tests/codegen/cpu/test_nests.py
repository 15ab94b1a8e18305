"""Large loops: joined row by row, cut into chunks, and spared the arrays that are cheap to redo."""

import numpy as np
import pytest

from dezero.codegen.cpu import linking
from dezero.codegen.passes import contract
from dezero.codegen.scheduling import fusion, nests
from dezero.codegen.scheduling.steps import Loop, Nest
from dezero.kernels import activation, normalization, softmax
from tests.codegen.cpu.helpers import assert_native_matches, normal, steps_of
from tests.codegen.cpu.test_programs import THOROUGH


def traffic(f, *inputs):
    """How often arrays as large as the first input are read from memory, and written to it."""
    reads = writes = 0
    for step in steps_of(f, *inputs):
        if isinstance(step, Loop | Nest):
            read, written = (
                {x.buffer for x in views if min(x.size, x.buffer.size) == inputs[0].size}
                for views in (step.reads, step.writes)
            )
            reads, writes = reads + len(read - written), writes + len(written)
    return reads, writes


def test_row_kernels_pass_over_memory_once():
    x, gamma, statistic = np.empty((999, 500), "f4"), np.empty(500, "f4"), np.empty((999, 1), "f4")

    def forward(x, gamma):
        return normalization.normalize(x, gamma, gamma, (1,), 1e-5, True)

    def backward(*arrays):
        return normalization.normalize_backward(*arrays, (1,), 1e-5, True)

    assert traffic(lambda x: softmax.softmax(x, 1), x) == (1, 1)
    assert traffic(softmax.cross_entropy, x, np.empty(999, int)) == (1, 1)
    assert traffic(forward, x, gamma) == (1, 1)
    assert traffic(backward, x, x, gamma, statistic, statistic) == (2, 1)


def test_batch_norm_and_its_activation_store_only_their_results():
    def f(x, gamma):
        z, *statistics = normalization.normalize(x, gamma, gamma, (0,), 1e-5, True)
        y = np.sort(activation.clip(z, 0.0, 6.0))  # a sort stands for a convolution
        gz = activation.clip_backward(np.sort(y * gamma), z, 0.0, 6.0)
        return normalization.normalize_backward(gz, x, gamma, *statistics, (0,), 1e-5, True)

    x = np.empty((5000, 64), "f4")
    assert traffic(f, x, x[0]) == (1 + 1 + 1 + 2 + 2, 3)


def centered(axis):
    return lambda a, b, _: a - np.tanh(b).mean(axis, keepdims=True) * b


def count_into(a, b, state):
    state -= 0.1 * (a - b.mean(axis=(0, 2), keepdims=True))
    return a + state


MOVES = [
    *map(centered, [0, 1, 2, (0, 1), (0, 2), (1, 2), None]),
    lambda a, b, _: a * b + a,
    lambda a, b, _: np.where(a > 0.1, a, b[0]),
    lambda a, b, _: a + b[::-1] * b[:, ::-1],
    lambda a, b, _: a - b.transpose(1, 0, 2),
    lambda a, b, _: np.maximum(a - b.max(axis=2, keepdims=True), -2),
    lambda a, b, _: softmax.softmax(a, 2) + (a * b).sum(axis=2, keepdims=True).transpose(1, 0, 2),
    lambda a, b, _: np.concatenate([a[..., 1:], b.min(axis=2, keepdims=True)], axis=2),
    lambda a, b, _: np.sort(a),
    count_into,
]


@pytest.mark.parametrize("seed", range(200 if THOROUGH else 6))
def test_random_programs_as_if_they_were_large(seed, monkeypatch, threads):
    for module, name, value in [
        (fusion, "LARGE", 100), (nests, "LARGE", 100), (contract, "MIN_SIZE", 100),
        (nests, "WORK_PER_PART", 1000), (nests, "BLOCK_ELEMENTS", 50), (nests, "WORK_PER_SUM", 2),
        (linking, "MANY_KERNELS", 64 * (seed % 2)),
    ]:  # fmt: skip
        monkeypatch.setattr(module, name, value)
    threads(3)
    picks = np.random.default_rng(seed).integers(1000, size=(6, 3))

    def f(*inputs):
        values = list(inputs)
        for move, i, j in picks:
            a, b = values[-1 - i % 2], values[j % len(values)]
            values.append(MOVES[move % len(MOVES)](a, b, inputs[i % 2]))
        return tuple(values[-2:])

    x, y = (normal(13, 13, 21, dtype=np.float64, seed=i) for i in range(2))
    channels_last = np.moveaxis(np.moveaxis(y, 1, 2).copy(), 2, 1)
    assert_native_matches(f, x, channels_last if seed % 3 == 0 else y, tolerance=1e-9)
