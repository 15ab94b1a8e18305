import numpy as np
import pytest

from dezero import utils
from tests.helpers import close, var


def test_logsumexp_keeps_its_axis_and_does_not_overflow():
    close(utils.logsumexp(np.array([[1000, 1000], [0, -np.inf]])), [[1000 + np.log(2)], [0]])


@pytest.mark.parametrize("axis", [0, -1, np.int64(1), (2, 0), (-1, -3)])
def test_shapes_for_a_backward(axis):
    x = np.zeros((2, 3, 4))
    kept = x.sum(axis, keepdims=True).shape
    assert utils.reshape_sum_backward(var(x.sum(axis)), x.shape, axis, False).shape == kept
    assert utils.max_backward_shape(x, axis) == list(kept)


def test_shapes_without_an_axis():
    gy = var(1)
    assert utils.reshape_sum_backward(gy, (2, 3), None, False) is gy
    assert utils.max_backward_shape(np.zeros((2, 3)), None) == [1, 1]


def test_comparisons_take_variables():
    assert utils.array_equal(var([1, 2]), np.array([1, 2]))
    assert not utils.array_equal(var([1, 1]), var([1]))
    assert utils.array_allclose(var([1]), var([1.00005]))
    assert not utils.array_allclose(var([1]), var([1.00005]), rtol=0)
