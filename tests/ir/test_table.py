"""Every row of the table of operations, traced and replayed against eager."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dezero import Variable
from dezero.core.variable import raw
from dezero.ir import trace_program
from dezero.ir.replay import replay
from tests.cases import all_cases
from tests.cases.case import Case


def derivatives(case, order):
    """A function from all the case's inputs to its outputs and its gradients of that order."""

    def run(*inputs):
        traced = Case(case.name, case.f, *inputs)
        xs = [Variable(x) for x in inputs if x.dtype.kind == "f"]
        ys = traced.run(*xs, place=lambda x: x)
        total = sum(np.sum(np.sin(y)) for y in ys)
        for remaining in reversed(range(order)):
            for x in xs:
                x.cleargrad()
            total.backward(create_graph=remaining > 0)
            grads = [x * 0 if x.grad is None else x.grad for x in xs]
            total = sum(np.sum(np.sin(g)) for g in grads)
        return tuple(map(raw, (*ys, *grads)))

    return run


@pytest.mark.parametrize("case", all_cases(), ids=repr)
@pytest.mark.parametrize(("order", "whole", "dtype"), [(1, True, "f"), (2, False, "d")])
def test_replay_matches_eager(case, order, whole, dtype):
    inputs = [x.astype(dtype) if x.dtype.kind == "f" else x for x in case.inputs]
    f = derivatives(case, order)
    program = trace_program(f, *inputs, keep=lambda kernel, args: whole)
    expected = f(*[x.copy() for x in inputs])
    np.random.seed(0)
    results = replay(program)(*[x.copy() for x in inputs])
    tolerance = 1e-3 if dtype == "f" else 1e-9
    for y, value, wanted in zip(results, program.outputs, expected, strict=True):
        assert type(y) is np.ndarray
        assert (y.shape, y.dtype) == (value.shape, value.dtype) == (wanted.shape, wanted.dtype)
        assert_allclose(y, wanted, rtol=tolerance, atol=tolerance)
