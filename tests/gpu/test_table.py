"""Every row of the table of operations, on the device against the host."""

import numpy as np
import pytest

import dezero
from dezero import Variable, cuda
from dezero.kernels import random
from tests.cases import all_cases
from tests.gpu.compare import assert_matches, to_gpu

every_case = pytest.mark.parametrize("case", all_cases(), ids=repr)


@pytest.fixture(autouse=True)
def same_draws(monkeypatch, cupy):
    """The two devices' generators differ, so dropout gets a fixed pattern on both."""

    def pattern(shape):
        return np.random.default_rng(0).random(shape)

    monkeypatch.setattr(np.random, "random_sample", pattern)
    monkeypatch.setattr(cupy.random, "random_sample", lambda shape: cupy.asarray(pattern(shape)))
    assert_matches(random.uniform(cupy.zeros(()), (3,)), random.uniform(np.zeros(()), (3,)))


def outputs(case, *inputs):
    ys = case.f(*inputs)
    return list(ys) if isinstance(ys, tuple | list) else [ys]


def derivatives(case, order, *inputs):
    """The outputs and the gradients up to `order`. The last pass runs on raw arrays."""
    inputs = [Variable(x) if x.dtype.kind == "f" else x for x in inputs]
    xs = [x for x in inputs if isinstance(x, Variable)]
    results = latest = outputs(case, *inputs)
    for remaining in reversed(range(order)):
        total = sum(np.sum(np.sin(y)) for y in latest)
        for x in xs:
            x.cleargrad()
        total.backward(create_graph=remaining > 0)
        latest = [x * 0 if x.grad is None else x.grad for x in xs]
        results = [*results, *latest]
    return results


def inputs_of(case, dtype=np.float64):
    return [x.astype(dtype if x.dtype.kind == "f" else x.dtype) for x in case.inputs]


@every_case
@pytest.mark.parametrize(("order", "dtype"), [(1, np.float32), (2, np.float64)])
def test_values_and_gradients(case, order, dtype):
    got = derivatives(case, order, *to_gpu(inputs_of(case, dtype)))
    assert_matches(got, derivatives(case, order, *inputs_of(case, dtype)), slack=10)


@every_case
def test_jvp_and_vmap(case):
    def transformed(place):
        primals, tangents = ([place(x) for x in xs] for xs in (case.primals, case.tangents()))
        pushed = dezero.jvp(lambda *xs: case.run(*xs, place=place), primals, tangents)
        pairs = [np.stack([x, x * 0.97]) for x in primals]
        return pushed, dezero.vmap(lambda *xs: case.run(*xs, place=place))(*map(Variable, pairs))

    assert_matches(transformed(cuda.as_cupy), transformed(np.copy))


@every_case
@pytest.mark.filterwarnings("error")  # as for a function that is left uncompiled
def test_compiled(case):
    compiled = dezero.compile(lambda *inputs: derivatives(case, 1, *inputs))
    for _ in range(4):
        got = compiled(*to_gpu(inputs_of(case)))
    assert compiled.cache.traces
    assert_matches(got, derivatives(case, 1, *inputs_of(case)))
