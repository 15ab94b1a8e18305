"""Every row of the table of operations, in forward mode and under vmap."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dezero import Dual, grad, jvp, vjp, vmap
from dezero.core.variable import raw
from tests.cases import all_cases, writing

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
    if case in writing.CASES:
        with pytest.raises(TypeError, match="a Dual cannot be changed in place"):
            case.run(*map(Dual, case.primals, tangents))
    elif case.name != "grad":  # Duals do not go through transforms
        duals = case.run(*map(Dual, case.primals, tangents))
        assert_all_close([y.dx for y in duals], pushed)


@every_case
def test_forward_and_reverse_mode_commute(case):
    f, tangents, argnums = scalar(case), case.tangents(), tuple(range(len(case.primals)))
    _, forward_of_reverse = jvp(grad(f, argnums), case.primals, tangents)
    reverse_of_forward = grad(lambda *xs: jvp(f, xs, tangents)[1], argnums)
    assert_all_close(forward_of_reverse, reverse_of_forward(*case.primals))


def looped(f, in_axes):
    def run(*args):
        each = [
            f(*[x[i] if a == 0 else x for x, a in zip(args, in_axes, strict=True)]) for i in (0, 1)
        ]
        return [np.stack(parts) for parts in zip(*each, strict=True)]

    return run


def batches(case):
    """Two examples of each input, then of the first alone and of the last alone."""
    count = len(case.inputs)
    for mapped in dict.fromkeys([tuple(range(count)), (0,), (count - 1,)]):
        pairs = [
            np.stack([x, x * 0.97 if x.dtype.kind == "f" else np.flip(x)]) for x in case.inputs
        ]
        args = [pairs[i] if i in mapped else x for i, x in enumerate(case.inputs)]
        yield args, tuple(0 if i in mapped else None for i in range(count))


@every_case
def test_vmap_matches_a_loop_inside_and_outside_grad(case):
    floats = tuple(i for i, x in enumerate(case.inputs) if x.dtype.kind == "f")

    def f(*args):
        ys = case.f(*args)
        return list(ys) if isinstance(ys, tuple | list) else [ys]

    def gradient(f):
        def loss(*args):
            ys = f(*args)
            return sum(np.sum(np.sin(y)) for y in ys), ys

        def flat(*args):
            gradients, ys = grad(loss, floats, has_aux=True)(*args)
            return [*gradients, *ys]

        return flat

    def results(mapper, args, in_axes):
        for g in (mapper(gradient(f), in_axes), gradient(mapper(f, in_axes))):
            np.random.seed(0)
            yield from g(*[x.copy() for x in args])

    for args, in_axes in batches(case):
        assert_all_close(results(vmap, args, in_axes), results(looped, args, in_axes))
        # Plain NumPy code needs no Variable. NumPy dispatches full_like on its first argument only.
        if case.reference is None and case.name != "full_like":
            assert_all_close(vmap(f, in_axes)(*args), map(raw, looped(f, in_axes)(*args)))
