import numpy as np
import pytest
from numpy.testing import assert_allclose

import dezero
import dezero.functions as F
from dezero.kernels import linear, reduction
from dezero.kernels.dispatch import LARGE
from tests.kernels.compare import assert_tuned_matches, both_widths, needs_numba, randn

pytestmark = needs_numba

layouts = pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
sizes = pytest.mark.parametrize(
    "rows, inputs, outputs", [(37, 531, 1103), (1201, 65, 17), (300, 300, 300), (700, 1, 700)]
)


@pytest.fixture(autouse=True)
def any_processor(monkeypatch):
    """The tuned version declines what it would do slowly, which depends on the machine."""
    monkeypatch.setattr("dezero.kernels.cpu.linear._PER_THREAD", 0)
    monkeypatch.setattr("dezero.kernels.cpu.gemm.HAS_WIDE_FMA", True)


@both_widths
@layouts
@sizes
def test_products_match(dtype, layout, rows, inputs, outputs):
    x, W = randn(dtype, rows, inputs), randn(dtype, inputs, outputs)
    b, gy = randn(dtype, outputs), randn(dtype, rows, outputs)
    assert_tuned_matches(linear.linear, layout(x), W, b)
    assert_tuned_matches(linear.linear, x, layout(W), None)
    assert_tuned_matches(linear.linear_backward_weight, layout(gy), x)
    assert_tuned_matches(linear.linear_backward_weight, gy, layout(x))


@both_widths
def test_stacks_give_arrays_of_their_own(dtype):
    x, W, gy = randn(dtype, 3, 7, 50, 33), randn(dtype, 33, 70), randn(dtype, 3, 7, 50, 70)
    assert assert_tuned_matches(linear.linear, x, W, randn(dtype, 70)).base is None
    assert assert_tuned_matches(linear.linear_backward_weight, gy, x).base is None
    assert assert_tuned_matches(reduction.sum_to, gy, (70,)).base is None


@both_widths
@layouts
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_value_stays_in_its_row_or_column(dtype, layout, value):
    x, W, b = randn(dtype, 103, 41), randn(dtype, 41, 77), randn(dtype, 77)
    x[-1, -1] = W[-1, -1] = value
    y = assert_tuned_matches(linear.linear, layout(x), layout(W), b)
    assert np.isfinite(y[:-1, :-1]).all()
    assert_tuned_matches(reduction.sum_to, x, (41,))


def test_unusual_operands_are_left_to_numpy():
    x, W, b = randn("f", 200, 200), randn("f", 200, 200), randn("f", 200)
    frozen = W.copy()
    frozen.flags.writeable = False
    for args in [
        (x[::-1], W, b),
        (x, frozen, b),
        (x, W.astype("d"), b),
        (x, W, b.astype("d")),
        (x, W, b[:1]),
        (x, W, x),
        (x, W, 2.0),
        (x.astype(int), W.astype(int), None),
    ]:
        assert linear.linear.tuned["cpu"](*args) is NotImplemented
        assert_allclose(linear.linear(*args), linear.linear.reference(*args))
    with pytest.raises(ValueError, match="mismatch"):
        linear.linear(x, W[:199], b)


def test_only_large_arrays_count_as_large_work():
    def work(rows, inputs, outputs):
        return linear.linear.work(np.empty((rows, inputs)), np.empty((inputs, outputs)), None)

    assert work(180, 180, 180) < LARGE
    assert work(1, 4000, 4000) < LARGE
    assert work(20, 1000, 1000) >= LARGE


def test_a_short_batch_through_wide_weights_reaches_the_tuned_version(monkeypatch):
    served = []
    for kernel in (linear.linear, linear.linear_backward_weight):

        def spy(*args, tuned=kernel.tuned["cpu"]):
            served.append((result := tuned(*args)).shape)
            return result

        monkeypatch.setitem(kernel.tuned, "cpu", spy)
    x, W = dezero.Variable(randn("d", 20, 400)), dezero.Variable(randn("d", 400, 500))
    gy = randn("d", 20, 500)
    (F.linear(x, W) * gy).backward()
    assert served == [(20, 500), (20, 400), (400, 500)]
    assert_allclose(x.grad.data, gy @ W.data.T, atol=1e-10)
    assert_allclose(W.grad.data, x.data.T @ gy, atol=1e-10)
