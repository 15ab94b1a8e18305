"""Every row of the table of operations, in forward mode and under vmap."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dezero import Dual, grad, jvp, vjp
from tests.cases import all_cases

every_case = pytest.mark.parametrize("case", all_cases(), ids=repr)


def inner(xs, ys):
    return sum(np.sum(x * y) for x, y in zip(xs, ys, strict=True))


def assert_all_close(xs, ys):
    for x, y in zip(xs, ys, strict=True):
        assert x.shape == y.shape and x.dtype == y.dtype
        assert_allclose(x, y, rtol=1e-8, atol=1e-10)


def scalar(case):
    """Like `case.scalar`, but with the cotangents worked out before any transform begins."""
    cotangents = case.cotangents()
    return lambda *xs: inner(map(np.sin, case.run(*xs)), cotangents)


@every_case
def test_jvp_is_the_adjoint_of_vjp_and_duals_agree(case):
    tangents, cotangents = case.tangents(), case.cotangents()
    ys, pushed = jvp(case.run, case.primals, tangents)
    expected, pullback = vjp(case.run, *case.primals)
    assert_all_close(ys, expected)
    assert_allclose(inner(pushed, cotangents), inner(tangents, pullback(cotangents)), atol=1e-10)
    if case.name != "grad":  # Duals do not go through transforms
        duals = case.run(*map(Dual, case.primals, tangents))
        assert_all_close([y.dx for y in duals], pushed)


@every_case
def test_forward_and_reverse_mode_commute(case):
    f, tangents, argnums = scalar(case), case.tangents(), tuple(range(len(case.primals)))
    _, forward_of_reverse = jvp(grad(f, argnums), case.primals, tangents)
    reverse_of_forward = grad(lambda *xs: jvp(f, xs, tangents)[1], argnums)
    assert_all_close(forward_of_reverse, reverse_of_forward(*case.primals))
