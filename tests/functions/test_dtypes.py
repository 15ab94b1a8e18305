"""Integers give what floats give, and narrow floats neither widen nor overflow."""

import numpy as np
import pytest

import dezero.functions as F
import dezero.layers as L
from dezero import Variable
from tests.helpers import close, gradient, var

ROWS = np.array([[200, 3, 90], [17, 255, 0]])
IMAGES = np.arange(5, 256, 8).reshape(2, 1, 4, 4)
FILTERS = np.full((1, 1, 2, 2), 0.5)

OPERATIONS = {
    "softmax": (F.softmax, ROWS),
    "log_softmax": (F.log_softmax, ROWS),
    "sigmoid": (F.sigmoid, ROWS),
    "relu": (F.relu, ROWS),
    "leaky_relu": (F.leaky_relu, ROWS),
    "dropout": (F.dropout, ROWS),
    "mean": (lambda x: F.mean(x, 1), ROWS),
    "max": (F.max, ROWS),
    "clip": (lambda x: F.clip(x, 3.5, 100.5), ROWS),
    "clip past the dtype": (lambda x: F.clip(x, -70_000, 70_000), ROWS),
    "subtrahend": (lambda x: 255 - x, ROWS),
    "divisor": (lambda x: 1 / x, IMAGES),
    "negative power": (lambda x: x**-2, IMAGES),
    "repeated rows": (lambda x: x[[0] * 300], ROWS),
    "squared error": (lambda x: F.mean_squared_error(x, x[::-1]), ROWS),
    "cross-entropy": (lambda x: F.softmax_cross_entropy(x, np.array([1, 2])), ROWS),
    "binary cross-entropy": (lambda x: F.sigmoid_cross_entropy(x, ROWS % 2), ROWS),
    "float bias": (lambda x: F.linear(x, np.ones((3, 1), int), np.array([0.5])), ROWS),
    "conv2d": (lambda x: F.conv2d(x, FILTERS), IMAGES),
    "deconv2d": (lambda x: F.deconv2d(x, FILTERS), IMAGES),
    "pooling": (lambda x: F.pooling(x, 2, 1, 1), IMAGES),
    "average_pooling": (lambda x: F.average_pooling(x, 2), IMAGES),
    "BatchNorm": (lambda x: L.BatchNorm()(x), IMAGES),
    "LayerNorm": (lambda x: L.LayerNorm()(x), ROWS),
}


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int64])
@pytest.mark.parametrize("name", OPERATIONS)
def test_integers_give_the_values_and_gradients_of_floats(name, dtype):
    f, values = OPERATIONS[name]

    def results(x):
        np.random.seed(0)
        y = f(x)
        weighted = y * np.linspace(0.25, 0.75, y.size).reshape(y.shape)
        return y.data, gradient(y, x).data, gradient(weighted, x, create_graph=True).data

    for got, want in zip(results(var(values, dtype)), results(var(values)), strict=True):
        close(got, want, rtol=1e-5, atol=1e-6)


def test_leaky_relu_of_negative_integers():
    close(F.leaky_relu(var([-10, 3], int)), [-2, 3])


@pytest.mark.parametrize(
    "make",
    [
        lambda: L.Linear(2),
        lambda: L.Conv2d(2, 3),
        lambda: L.Deconv2d(2, 3),
        L.BatchNorm,
        lambda: L.RNN(2),
        lambda: L.LSTM(2),
    ],
)
def test_layers_keep_float32(make):
    layer = make()
    x = var(ROWS if isinstance(layer, L.RNN | L.LSTM) else IMAGES, np.float32)
    y = F.mean(F.tanh(F.sigmoid(layer(x) + layer(x))))
    arrays = [y, gradient(y, x), *layer.params()]
    assert {array.dtype for array in arrays} == {np.dtype(np.float32)}


def test_the_mean_of_float16_does_not_overflow():
    x = Variable(np.full(100_000, 60_000, np.float16))
    close(F.mean(x), 60_000, rtol=1e-3)
    close(gradient(F.mean(x), x).data[0], 1e-5, rtol=1e-2)


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("f", [F.tanh, F.exp, F.sqrt, F.tan, F.cbrt])
def test_gradients_are_accurate_where_numpy_rounds_small_integers_to_float16(f, create_graph):
    x, wide = var([2, 5, 11], np.uint8), var([2, 5, 11])
    close(gradient(f(x), x, create_graph), gradient(f(wide), wide).data)


@pytest.mark.parametrize("create_graph", [False, True])
def test_an_unsigned_seed_does_not_wrap(create_graph):
    x = var([5], np.uint8)
    y = 9 - x
    y.grad = np.ones_like(y.data)
    close(gradient(y, x, create_graph), [-1])
