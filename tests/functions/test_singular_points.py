"""Ties, kinks, zeros and extremes, and higher derivatives that are easily left out."""

import math

import numpy as np
import pytest

import dezero
import dezero.functions as F
import dezero.layers as L
from tests.helpers import close, gradient, var

both_paths = pytest.mark.parametrize("create_graph", [False, True])


@pytest.mark.parametrize("power", [0, 1, 2, 2.0, 3])
def test_every_derivative_of_a_power_at_zero(power):
    x = var(0)
    y = x**power
    for order in range(1, 7):
        y = gradient(y, x, create_graph=True)
        close(y, math.factorial(order) * (order == power))


def test_a_variable_exponent():
    base, exponent = var([3, 0]), var([2, 2])
    close(gradient(base**exponent, exponent), [9 * math.log(3), 0])
    close(base.grad, [6, 0])


@both_paths
def test_ties_share_one_unit(create_graph):
    x = var([7, 1, 7, 1, 1])
    close(gradient(F.max(x), x, create_graph), [1 / 2, 0, 1 / 2, 0, 0])
    close(gradient(F.min(x), x, create_graph), [0, 1 / 3, 0, 1 / 3, 1 / 3])
    close(gradient(F.pooling(x.reshape(1, 1, 1, 5), (1, 5)), x, create_graph).sum(), 1)


def test_clip_may_be_open_on_one_side():
    x = var([-2, 2])
    close(gradient(F.clip(x, None, 1), x), [1, 0])
    close(gradient(F.clip(x, 1, None), x), [0, 1])


@both_paths
@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_a_divisor_is_not_squared(size, create_graph):
    divisor = var([size], np.float32)
    y = np.float32([size]) / divisor
    close(gradient(y, divisor, create_graph), [-1 / size], rtol=1e-5, atol=0)


@pytest.mark.parametrize("sigmoid", [F.sigmoid, F.sigmoid_simple])
def test_the_tails_of_sigmoid(sigmoid):
    x = var([-np.inf, -1e4, -30, 1e4, np.inf], np.float32)
    close(sigmoid(x), [0, 0, math.exp(-30), 1, 1], rtol=1e-5, atol=0)
    close(gradient(sigmoid(x), x), [0, 0, math.exp(-30), 0, 0], rtol=1e-5, atol=0)


@both_paths
@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("gate", [F.relu, lambda x: F.clip(x, 0, None), lambda x: np.maximum(x, 0)])
def test_a_closed_gate_blocks_an_infinite_gradient(gate, create_graph):
    x = var([-3, 9])
    close(gradient(gate(x) ** 0.5, x, create_graph), [0, 1 / 6])


@pytest.mark.parametrize(("logit", "loss", "slope"), [(500, 0, 0), (-500, 500, -1)])
def test_confident_binary_predictions(logit, loss, slope):
    x = var([[logit]])
    y = F.sigmoid_cross_entropy(x, np.array([[1]]))
    close(y, loss)
    close(gradient(y, x), [[slope]])


@pytest.mark.parametrize("pooling", [F.pooling, F.pooling_simple])
def test_padding_never_wins(pooling):
    close(pooling(var([[[[-5]]]]), 2, pad=1), np.full((1, 1, 2, 2), -5))


def test_the_third_derivative_through_pooling():
    x = var([[[[2, 1]]]])
    y = F.pooling(x, (1, 2)) ** 5
    for _ in range(3):
        y = gradient(y, x, create_graph=True)
    close(y, [[[[240, 0]]]])


def test_the_gradient_of_filters_is_differentiable():
    x, W = var([[[[1, 2, 4]]]]), var([[[[3, 5]]]])
    gW = gradient(F.conv2d(x, W), W, create_graph=True)  # (x0 + x1, x1 + x2)
    close(gradient(gW * np.array([1, 10]), x), [[[[1, 11, 10]]]])


def test_batch_norm_is_affine_in_test_mode():
    x = var([[0], [5]])
    with dezero.test_mode():
        y = F.batch_nrom(x, var([6]), var([0]), np.zeros(1), np.full(1, 9.0), eps=1e-12)
    close(gradient(y, x), [[2], [2]])


def test_batch_norms_second_derivative_follows_the_statistics():
    x, weights = var(np.random.randn(5, 1)), np.random.randn(5, 1)
    centered = x - F.mean(x)
    spelled_out = centered / (F.mean(centered**2) + 2e-5) ** 0.5
    got, want = (
        gradient(gradient(y * weights, x, create_graph=True) ** 2, x).data
        for y in (L.BatchNorm()(x), spelled_out)
    )
    close(got, want)


def test_batch_norm_of_one_sample():
    norm = L.BatchNorm()
    close(norm(var([[3, -8]])), [[0, 0]])
    assert np.isfinite(norm.avg_var.data).all()
