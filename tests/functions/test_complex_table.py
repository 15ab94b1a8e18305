"""Every row of the table of operations with complex inputs: it is right, or it is refused."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dezero import Variable, grad, jvp, vmap
from dezero.ir import trace_program
from dezero.ir.replay import replay
from tests.cases import all_cases, complex_numbers
from tests.cases.case import normal

# The rows that show other shapes of the same operation add nothing here.
CASES = [
    case
    for case in all_cases()
    if case not in complex_numbers.CASES
    and not re.search("0-d|empty|=False|^(matmul|linear).*5", case.name)
]
STEP = 1e-6


def with_imaginary_part(x, seed):
    return x + 0.3j * normal(*x.shape, seed=seed)


def real_inner(xs, ys):
    return sum(np.sum((x * np.conj(y)).real) for x, y in zip(xs, ys, strict=True))


def by_numpy(case, zs):
    """The row's results on plain arrays; None if NumPy refuses, or the row is not NumPy code."""
    try:
        return None if case.reference else case.run(*zs)
    except TypeError:
        return None


@pytest.mark.parametrize("case", CASES, ids=repr)
@pytest.mark.filterwarnings("error::numpy.exceptions.ComplexWarning")
def test_complex_variant(case):
    zs = [with_imaginary_part(x, 30 + i) for i, x in enumerate(case.primals)]
    tangents = [with_imaginary_part(t, 40 + i) for i, t in enumerate(case.tangents())]
    try:
        ys = case.run(*map(Variable, zs))
    except TypeError as error:
        assert by_numpy(case, zs) is None and re.search("complex|not supported", str(error))
        return
    if values := by_numpy(case, zs):
        for y, expected in zip(ys, values, strict=True):
            assert y.dtype == np.asarray(expected).dtype
            assert_allclose(y.data, expected, rtol=1e-9, atol=1e-11)
    weights = [with_imaginary_part(normal(*y.shape), 50) for y in ys]

    def loss(*zs):
        return real_inner([y + y * y / 4 for y in case.run(*zs)], weights)

    def gradient(*zs):
        return grad(loss, tuple(range(len(zs))))(*zs)

    def moved(step):
        return [np.asarray(z + step * t) for z, t in zip(zs, tangents, strict=True)]

    (ahead, behind), gradients = (moved(STEP), moved(-STEP)), gradient(*zs)
    slope = (loss(*map(Variable, ahead)) - loss(*map(Variable, behind))).item() / (2 * STEP)
    assert_allclose(real_inner(gradients, tangents), slope, rtol=2e-5, atol=1e-6)
    assert_allclose(jvp(loss, zs, tangents)[1], slope, rtol=2e-5, atol=1e-6)

    products = grad(lambda zs: real_inner(gradient(*zs), tangents))(zs)
    for product, a, b in zip(products, gradient(*ahead), gradient(*behind), strict=True):
        assert_allclose(product, (a - b) / (2 * STEP), rtol=2e-5, atol=1e-5)

    batched = vmap(gradient)(*[z[None] for z in zs])
    program = trace_program(gradient, *zs)
    np.random.seed(0)
    for g, each, replayed in zip(gradients, batched, replay(program)(*zs), strict=True):
        assert_allclose(each[0], g, rtol=1e-8, atol=1e-10)
        assert_allclose(replayed, g, rtol=1e-8, atol=1e-10)
