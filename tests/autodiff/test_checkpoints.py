"""checkpoint gives the gradients of the plain call, with less memory."""

import copy
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero import Variable, checkpoint, grad
from dezero.models import Sequential


def training_step(wrap):
    np.random.seed(0)
    block = Sequential(L.Linear(6), L.BatchNorm(), F.tanh, F.dropout)
    noisy = wrap(lambda x: wrap(block)(x) + np.random.rand(6) * x)
    x = np.random.randn(5, 6)
    loss = np.sum(noisy(F.dropout(wrap(block)(x))) ** 2)
    with dezero.test_mode():
        loss.backward()
    gradients = [p.data if p.grad is None else p.grad.data for p in block.params()]
    return [loss.data, *gradients, np.random.rand()]


def test_parameters_dropout_statistics_and_the_generator_match_the_plain_call():
    for ours, plain in zip(training_step(checkpoint), training_step(lambda f: f), strict=True):
        assert_allclose(ours, plain, rtol=1e-6, atol=1e-9)


def test_a_closure_over_a_variable_that_also_leads_to_the_argument():
    def f(wrap, w):
        h = np.sin(w)
        out = wrap(lambda x, k: {"y": x * h * w, "same": x, "unused": x + 1, "k": k})(h * 2, k=3)
        return out["y"] + out["same"] * out["k"]

    for derivative in (lambda f: grad(f, 1), lambda f: grad(grad(f, 1), 1)):
        assert_allclose(derivative(f)(checkpoint, 0.7), derivative(f)(lambda f: f, 0.7))


def test_memory_is_that_of_one_segment():
    def segment(x):
        for _ in range(10):
            x = np.sin(x)
        return x

    def peak(f):
        tracemalloc.start()
        y = Variable(np.ones(10_000))
        for _ in range(10):
            y = f(y)
        y.sum().backward()
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    assert peak(checkpoint(segment)) < peak(segment) / 3


def late_binding(x):
    for scale in (2, 3):
        x = checkpoint(lambda x: x * scale)(x)  # noqa: B023
    return x


def own_generator(x):
    rng = np.random.default_rng(0)
    return checkpoint(lambda x: x * rng.random(2))(x)


def recurrent_state(x):
    return checkpoint(L.RNN(3))(x[None])


@pytest.mark.parametrize("f", [late_binding, own_generator, recurrent_state])
def test_a_function_that_does_not_repeat_itself_is_refused(f):
    y = f(Variable(np.ones(2))).sum()
    with pytest.raises(RuntimeError, match="gave another result"):
        y.backward()


def test_an_update_before_backward_is_refused():
    w = Variable(np.ones(2))
    y = checkpoint(lambda: np.sum(w * w))()
    w.data -= 1
    with pytest.raises(RuntimeError, match="was changed since"):
        y.backward()


def test_the_graph_can_be_run_twice_and_then_freed():
    x = Variable(np.array(3.0))
    y = checkpoint(lambda x: x * x)(x)
    y.backward()
    y.backward(retain_graph=False)
    assert x.grad.data == 12
    with pytest.raises(RuntimeError, match="freed"):
        y.backward()


def test_a_model_finds_copies_and_differentiates_a_checkpointed_layer():
    layer, x = L.Linear(2, in_size=3), np.ones((1, 3))
    model = Sequential(checkpoint(layer))
    assert list(model.state_dict()) == ["l0/W", "l0/b"] and len(list(model.params())) == 2
    assert next(copy.deepcopy(model).params()) is not layer.W
    assert np.all(next(grad(lambda m: m(x).sum())(model).params()).data == 1)


def test_a_method_can_be_decorated():
    class Square(dezero.Layer):
        @checkpoint
        def forward(self, x):
            return x * x

    assert grad(Square())(3.0) == 6


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.where(x > 0, checkpoint(np.sqrt)(x), x),
        lambda x: np.where(x > 0, checkpoint(checkpoint(np.sqrt))(x), x),
        lambda x: np.where(x > 0, *checkpoint(lambda x: (np.sqrt(x), x * 1))(x)),
        lambda x: checkpoint(np.where)(x > 0, np.sqrt(x), x),
    ],
)
def test_the_unselected_branch_of_where_contributes_nothing(f):
    assert_allclose(grad(lambda x: f(x).sum())(np.array([-1.0, 4.0])), [1, 0.25])
