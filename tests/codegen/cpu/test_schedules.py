"""What the passes, the fusion and the arena remove."""

from collections import Counter

import numpy as np

from dezero.codegen import backend
from dezero.codegen.passes import optimize
from dezero.codegen.scheduling.arena import Arena
from dezero.codegen.scheduling.steps import Product, describe
from dezero.kernels import indexing, random, updates
from tests.codegen.cpu.helpers import assert_native_matches, normal, steps_of, traced


def census(f, *inputs):
    return Counter(node.primitive.name for node in optimize(traced(f, *inputs)).nodes)


def test_dead_repeated_and_constant_work_is_removed():
    def f(x):
        np.log(x)
        return np.exp(x) * np.ones_like(x) + np.exp(x.T.T) * np.sqrt(np.full_like(x, 4, shape=()))

    assert census(f, normal(3, 4)) == {"exp": 1, "multiply": 1, "add": 1}


def test_random_draws_and_unlike_constants_are_not_merged():
    def f(x):
        return random.uniform(x, (2,)) - random.uniform(x, (2,)), x / 0.0, x / -0.0

    assert census(f, normal(2)) == {"uniform": 2, "subtract": 1, "divide": 2}


def test_a_chain_and_its_reductions_are_one_loop_with_no_temporaries():
    def f(x, b):
        y = np.tanh(x.reshape(6, 20) * 2).reshape(6, 4, 5) + b
        return y.sum(axis=0), (y * y).max()

    (loop,) = steps_of(f, normal(120), normal(5))
    assert len(loop.writes) == 2


def test_an_optimizer_makes_one_pass_in_place():
    def f(p, g, m, v):
        updates.adam(p, g, m, v, 0.1, 0.9, 0.99, 1e-8)

    (loop,) = steps_of(f, *[normal(300, 200)] * 4)
    assert [x.buffer.external for x in loop.writes] == [True] * 3


def test_products_that_share_an_operand_are_merged():
    def f(x, A, B):
        first = np.tanh(x @ A)
        return first * (x @ B.T), x @ first[:4]  # the last cannot be made with the first

    inputs = normal(20, 4), normal(4, 6), normal(6, 4)
    assert census(f, *inputs)["matmul"] == 2
    assert_native_matches(f, *inputs)


def test_a_sum_of_products_is_one_product():
    def f(hs, gs):
        return sum(h.T @ g for h, g in zip(hs, gs, strict=True))

    inputs = normal(5, 3, 8), normal(5, 3, 9)
    assert census(f, *inputs)["matmul"] == 1
    assert_native_matches(f, *inputs)


def test_the_gradients_of_rows_are_not_each_padded_to_full_size():
    def f(x):
        first, *others = [indexing.scatter(x[i] * 2, x.shape, i) for i in (4, 0, 2, 2)]
        return sum(others, first)

    steps = steps_of(f, normal(6, 10))
    assert sum(y.size for step in steps for y in step.writes) == 60
    assert_native_matches(f, normal(6, 10))


def test_unrolled_steps_share_their_kernels_and_their_memory():
    def plan(count):
        def f(h, W):
            for t in range(count):
                h = np.tanh(h @ W * (t + 2))
            return h

        schedule = backend.schedule(optimize(traced(f, normal(64, 64), normal(64, 64))), {})
        assert sum(isinstance(step, Product) for step in schedule.steps) == count
        return {describe(step, set())[0] for step in schedule.steps}, Arena(schedule).size

    kernels, size = plan(20)
    assert len(kernels) == 1
    assert size < 3 * normal(64, 64).nbytes


def test_a_running_total_does_not_keep_its_terms_alive():
    def f(x):
        return sum(np.sort(x + i) for i in range(10))

    steps = steps_of(f, np.empty(1 << 20))
    assert max(sum(x.size > 1 and any(x.strides) for x in step.reads) for step in steps) <= 3
