import numpy as np
import pytest

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero import Function, Variable, utils
from tests.helpers import close, var


class Double(Function):
    def __init__(self, backward):
        self.backward = backward

    def forward(self, x):
        return 2 * x


@pytest.mark.parametrize(
    "backward",
    [
        lambda gy: np.full(gy.shape, 2.0),
        lambda gy: 2 * gy[::-1],
        lambda gy: 2.01 * gy,
        lambda gy: gy * np.nan,
        lambda gy: None,
    ],
    ids=["ignores gy", "reverses gy", "a little off", "nan", "none"],
)
def test_a_wrong_backward_fails(backward, capsys):
    assert utils.gradient_check(Double(backward), np.array([1.0, 2.0])) is False
    assert "2 of 2 elements differ" in capsys.readouterr().out


@pytest.mark.parametrize(
    "f",
    [
        Double(lambda gy: 2 * gy),
        lambda x: x,
        lambda x: x.reshape(-1),
        lambda x: (F.sin(x), x * x, x, x),
        lambda x: Variable(np.ones(2)),
        F.dropout,
    ],
)
@pytest.mark.parametrize("x", [np.arange(6).reshape(2, 3), np.array(0.5, "f4"), np.zeros((0, 2))])
def test_a_right_backward_passes(f, x):
    assert utils.gradient_check(f, x) is True


def test_arguments_are_passed_on_and_no_grad_is_overridden():
    with dezero.no_grad():
        assert utils.gradient_check(F.sum, np.random.randn(2, 3), 1, keepdims=True)


def test_nothing_is_left_changed():
    x, W = var([[1, 2]], np.float32), var([[3], [4]])
    data, x.grad = x.data, var([[7, 7]])
    assert utils.gradient_check(F.linear, x, W) and utils.gradient_check(F.linear, x, W)
    assert x.data is data and W.grad is None
    close(x.grad, [[7, 7]])
    assert np.random.rand() == np.random.RandomState(0).rand()


def test_a_parameter_that_f_reaches_through_its_layer():
    layer, x = L.Linear(2, in_size=3), np.array([[1.0, 2.0, 3.0]])
    assert utils.gradient_check(lambda W: F.tanh(layer(x)), layer.W)
    close(utils.numerical_grad(lambda W: layer(x), layer.W), x.T.repeat(2, axis=1))


def test_second_derivatives_can_be_checked():
    def slope(x):
        return dezero.grad(lambda x: F.sum(F.sin(x)))(x)

    assert utils.gradient_check(slope, np.array([1.0, 2.0]))


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.float64])
def test_numerical_grad_works_in_float64_on_a_copy_or_restores(dtype):
    x = np.array([1, 20], dtype)
    close(utils.numerical_grad(lambda x, p: x**p, x, 3), [3, 1200])
    x.flags.writeable = False
    close(utils.numerical_grad(np.square, x), [2, 40])
    assert x.tolist() == [1, 20]


def test_large_values_keep_their_gradient():
    close(utils.numerical_grad(lambda x: 3 * x, np.array([1e15])), [3])


def test_the_array_is_a_constant_where_f_uses_it_itself():
    x = np.random.randn(3, 3)
    assert utils.gradient_check(lambda y: x * y, x) and utils.gradient_check(F.matmul, x, x)
