"""Unusual axes and shapes: NumPy integers, negative axes, vectors, stacks, empty and 0-d arrays."""

import numpy as np
import pytest

import dezero.functions as F
import dezero.layers as L
from dezero import Variable
from tests.helpers import close, gradient, var


@pytest.mark.parametrize("f", [F.sum, F.mean, F.max, F.min, F.softmax, F.log_softmax])
@pytest.mark.parametrize("axis", [np.int64(1), -2, np.int8(-2), (np.int32(1),)])
def test_every_spelling_of_an_axis(f, axis):
    x = Variable(np.random.randn(2, 3, 4))
    close(f(x, axis), f(x, 1).data)
    close(gradient(f(x, axis) ** 2, x), gradient(f(x, 1) ** 2, x).data)
    with pytest.raises(np.exceptions.AxisError):
        f(x, 3)


@pytest.mark.parametrize(("axis", "shape"), [(-1, (2, 3, 1)), (-3, (1, 2, 3)), (3, (2, 3, 1))])
def test_expand_dims(axis, shape):
    assert F.expand_dims(var(np.ones((2, 3))), axis).shape == shape


def test_products_of_stacks_and_vectors():
    a, b, v = np.random.randn(4, 2, 3), np.random.randn(4, 3, 5), var([1, 2, 3])
    close(F.matmul(a, b), np.einsum("nij,njk->nik", a, b))
    matrix = Variable(a[0])
    close(gradient(F.matmul(matrix, v), matrix), [[1, 2, 3]] * 2)


def test_a_lazy_linear_reads_the_last_axis():
    layer = L.Linear(2)
    assert layer(np.ones((5, 4, 3))).shape == (5, 4, 2)
    assert layer.W.shape == (3, 2)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: F.mean(x, axis=1),
        lambda x: F.max(x, axis=1),
        F.softmax,
        F.flatten,
        F.dropout,
        lambda x: L.Linear(2)(x),
        lambda x: L.Conv2d(2, 3)(x),
        lambda x: F.pooling(x, 2),
    ],
)
def test_an_empty_batch(f):
    x = Variable(np.zeros((0, 2, 4, 4)))
    y = f(x)
    assert y.shape == (0, *f(var(np.ones((1, 2, 4, 4)))).shape[1:])
    assert gradient(y, x).shape == x.shape


@pytest.mark.parametrize("loss", [F.mean_squared_error, F.mean_squared_error_simple])
def test_shapes_of_the_squared_error(loss):
    close(loss(var(5), var(2)), 9)
    close(loss(var([[1], [5]]), np.array([1.0, 3.0])), 2)  # not all four differences
    close(loss(var([[2, 2], [2, 2]]), np.zeros((2, 2))), 8)  # divided by the rows only
    target = var([3])
    close(gradient(loss(var([[1], [2]]), target), target), [3])


def test_binary_labels_are_matched_to_a_column():
    close(F.binary_cross_entropy(var([[0.25], [0.75]]), np.array([0, 1])), -np.log(0.75))


def test_ids_may_be_a_variable():
    close(F.embed_id(var([2, 0], int), var([[1], [2], [3]])), [[3], [1]])


def test_pooling_has_stride_one_and_takes_rectangles():
    x = var(np.ones((1, 1, 3, 4)))
    assert F.pooling(x, 3).shape == (1, 1, 1, 2)
    close(gradient(F.average_pooling(x, (3, 2), (1, 2)), x), np.full(x.shape, 1 / 6))


ONES = np.ones((1, 1, 3, 3))


@pytest.mark.parametrize(
    "call",
    [
        lambda: F.binary_cross_entropy(var([[1.5]]), np.array([1])),
        lambda: F.binary_cross_entropy(var([[-0.5]]), np.array([1])),
        lambda: F.softmax_cross_entropy(np.ones((3, 2)), np.array([1])),
        lambda: F.softmax_cross_entropy_simple(np.ones((1, 2)), np.array([-1])),
        lambda: F.accuracy(np.ones((3, 2)), np.array([1])),
        lambda: L.EmbedID(4, 1)(np.array([-2])),
        lambda: L.EmbedID(4, 1)(np.array([4])),
        lambda: F.dropout(ONES, -0.1),
        lambda: F.dropout(ONES, 1.1),
        lambda: F.conv2d(ONES, np.ones((1, 1, 4, 4))),
        lambda: F.pooling(ONES, 4),
        lambda: F.pooling(ONES, 2, stride=0),
        lambda: F.im2col(ONES, 4),
        lambda: F.deconv2d(ONES, ONES, outsize=(9, 9)),
    ],
)
def test_arguments_out_of_range_are_refused(call):
    with pytest.raises(ValueError):
        call()


def test_an_axis_out_of_range_names_the_operation():
    with pytest.raises(np.exceptions.AxisError, match="^Softmax: axis 1 is out of bounds"):
        F.softmax(np.ones(3))
