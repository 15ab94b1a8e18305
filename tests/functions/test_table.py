"""Every row of the table of operations, in reverse mode."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dezero import Variable, no_grad
from dezero.core.config import Observer, observing
from dezero.core.operation import registry
from tests.cases import all_cases

CASES = all_cases()
every_case = pytest.mark.parametrize("case", CASES, ids=repr)


def slope(f, case, step=1e-6):
    """The central difference of `f` along the case's tangents."""
    pairs = list(zip(case.primals, case.tangents(), strict=True))
    ahead, behind = (f(*[np.asarray(x + h * t) for x, t in pairs]) for h in (step, -step))
    return (ahead - behind) / (2 * step)


def along(gradients, case):
    return sum(np.sum(g * t) for g, t in zip(gradients, case.tangents(), strict=True))


def derivative(case, order, arrays):
    """The derivative of that order along the tangents, through repeated backward passes."""
    xs = [Variable(x) for x in arrays]
    y = case.scalar(*xs)
    for _ in range(order):
        for x in xs:
            x.cleargrad()
        y.backward(create_graph=True)
        y = along([x * 0 if x.grad is None else x.grad for x in xs], case)
    return y.item()


@every_case
def test_values(case):
    for y, expected in zip(case.run(*map(Variable, case.primals)), case.expected(), strict=True):
        assert isinstance(y, Variable) and type(y.data) is np.ndarray
        assert y.shape == np.shape(expected)
        assert_allclose(y.data, expected, rtol=1e-9, atol=1e-11)
    with no_grad():
        assert_allclose(case.run(*map(Variable, case.primals))[-1].data, y.data, rtol=1e-12)


@every_case
def test_three_orders_match_finite_differences(case):
    for order in (1, 2, 3):
        numerical = slope(lambda *xs, order=order: derivative(case, order - 1, xs), case)
        exact = derivative(case, order, case.primals)
        assert_allclose(exact, numerical, rtol=2e-5, atol=1e-6, err_msg=f"order {order}")


@every_case
def test_raw_path_matches_variable_path_and_shares_no_memory(case):
    xs, gradients = case.gradients(*case.primals)
    _, recorded = case.gradients(*case.primals, create_graph=True)
    for x, original, g, expected in zip(xs, case.primals, gradients, recorded, strict=True):
        assert np.array_equal(x.data, original)
        assert type(g.data) is np.ndarray and g.shape == x.shape and g.data.flags.writeable
        assert_allclose(g.data, expected.data, rtol=1e-9, atol=1e-11)
        assert not any(np.shares_memory(g.data, v.data) for v in (*xs, *gradients) if v is not g)


@every_case
def test_float32_stays_float32(case):
    narrow = [x.astype(np.float32) for x in case.primals]
    assert all(y.dtype == np.float32 for y in case.run(*map(Variable, narrow)))
    _, wide = case.gradients(*case.primals)
    for create_graph in (False, True):
        _, gradients = case.gradients(*narrow, create_graph=create_graph)
        for g, expected in zip(gradients, wide, strict=True):
            assert g.dtype == np.float32
            assert_allclose(g.data, expected.data, rtol=5e-3, atol=5e-4)


@every_case
def test_strided_read_only_input(case):
    strided = [np.repeat(x.T[..., None], 2, -1)[..., 0].T for x in case.primals]
    for x in strided:
        x.flags.writeable = False
    pairs = zip(case.gradients(*strided)[1], case.gradients(*case.primals)[1], strict=True)
    for g, expected in pairs:
        assert_allclose(g.data, expected.data, rtol=1e-9, atol=1e-11)


def test_every_registered_operation_is_in_the_table():
    seen = set()

    class Census(Observer):
        def enter(self, function):
            seen.add(type(function))

    with observing(Census()):
        for case in CASES:
            derivative(case, 2, case.primals)
    builtin = {cls for cls in registry if cls.__module__.startswith("dezero.")}
    assert sorted(cls.__name__ for cls in builtin - seen) == []
