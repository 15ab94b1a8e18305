"""detect_anomaly."""

import numpy as np
import pytest

from dezero import Variable, checkpoint, detect_anomaly, grad, jvp, vmap


def norm(x):
    length = np.sqrt(np.sum(x * x))
    return 2 * length


@pytest.mark.parametrize("transform", [lambda f: f, grad, vmap, checkpoint])
def test_a_forward_fault_names_the_operation_and_the_line(transform):
    def f(x):
        y = np.log(x - 2)
        return y.sum()

    expected = r"(?s)Log gave NaN in the forward pass; its inputs were finite.*y = np.log\(x - 2\)"
    with detect_anomaly(), pytest.raises(FloatingPointError, match=expected):
        transform(f)(Variable(np.ones(3)))


@pytest.mark.parametrize(
    "run",
    [
        lambda x: norm(Variable(x)).backward(),
        lambda x: norm(Variable(x)).backward(create_graph=True),
        lambda x: vmap(grad(norm))(x),
        grad(checkpoint(norm)),
    ],
)
def test_a_backward_fault_names_the_line_of_the_forward_call(run):
    expected = r"(?s)Sqrt gave infinity in the backward pass.*test_anomaly.py.*length = np.sqrt"
    with detect_anomaly(), pytest.raises(FloatingPointError, match=expected):
        run(np.zeros(3))


def test_a_fault_in_a_tangent_names_the_line():
    with detect_anomaly(), pytest.raises(FloatingPointError, match="length = np.sqrt"):
        jvp(norm, (np.zeros(3),), (np.ones(3),))


def test_a_graph_from_outside_the_block():
    y = norm(Variable(np.zeros(3)))
    with detect_anomaly(), pytest.raises(FloatingPointError, match="Sqrt.*run the forward pass"):
        y.backward()


def test_bad_input_is_told_from_a_bad_operation_and_infinity_can_be_allowed():
    x = Variable(np.array([1.0, -np.inf]))
    with detect_anomaly(), pytest.raises(FloatingPointError, match="already held infinity"):
        x + 1
    with detect_anomaly(allow_infinity=True):
        assert np.exp(x + 1).data[1] == 0
        with pytest.raises(FloatingPointError, match="Mul gave NaN"):
            x * 0
    assert (x + 1).data[1] == -np.inf


def test_healthy_code_is_unchanged():
    x = np.array([3.0, 4.0])
    with detect_anomaly():
        watched = grad(norm)(x)
    assert np.array_equal(watched, grad(norm)(x))
