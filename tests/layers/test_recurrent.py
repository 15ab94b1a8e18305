import numpy as np
import pytest
from numpy.testing import assert_allclose

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero import Parameter, Variable
from dezero.models import Sequential

KINDS = {"RNN": "h", "LSTM": "ifuo", "GRU": "rzn"}  # the gates, in PyTorch's order


def run(layer, xs):
    loss = sum((layer(x) ** 2).sum() for x in xs)
    loss.backward()
    return loss


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("batch, hidden", [(3, 4), (70, 130)])
def test_matches_pytorch(kind, batch, hidden):
    torch = pytest.importorskip("torch")
    ours, theirs = getattr(L, kind)(hidden, 2), getattr(torch.nn, f"{kind}Cell")(2, hidden).double()
    for param in ours.params():
        param.data = np.random.randn(*param.shape) / hidden**0.5

    def joined(source, read):
        parts = [read(getattr(ours, f"{source}2{gate}")) for gate in KINDS[kind]]
        return np.concatenate([np.zeros(hidden) if p is None else p.data.T for p in parts])

    for source, suffix in [("x", "ih"), ("h", "hh")]:
        getattr(theirs, f"weight_{suffix}").data = torch.tensor(joined(source, lambda f: f.W))
        getattr(theirs, f"bias_{suffix}").data = torch.tensor(joined(source, lambda f: f.b))
    xs = Variable(np.random.randn(4, batch, 2))
    inputs, state, expected = torch.tensor(xs.data, requires_grad=True), None, 0
    for x in inputs:
        state = theirs(x, state)
        expected = expected + ((state[0] if kind == "LSTM" else state) ** 2).sum()
    expected.backward()

    assert_allclose(run(ours, xs).data, expected.item())
    assert_allclose(xs.grad.data, inputs.grad, atol=1e-10)
    assert_allclose(joined("x", lambda f: f.W.grad), theirs.weight_ih.grad, atol=1e-10)
    assert_allclose(joined("x", lambda f: f.b.grad), theirs.bias_ih.grad, atol=1e-10)
    assert_allclose(joined("h", lambda f: f.W.grad), theirs.weight_hh.grad, atol=1e-10)


@pytest.mark.parametrize("kind", KINDS)
def test_state_persists_until_reset(kind):
    layer, x = getattr(L, kind)(3), np.ones((2, 5), np.float32)
    first, second = layer(x), layer(x)
    assert second.dtype == np.float32 and not np.allclose(first.data, second.data)
    with pytest.raises(ValueError, match="reset_state"):
        layer(np.ones((4, 5)))
    layer.reset_state()
    assert_allclose(layer(x).data, first.data)


def test_lstm_calls_a_gate_that_the_program_replaced():
    lstm, xs = L.LSTM(3, 2), np.random.randn(3, 2, 2)
    usual = run(lstm, xs).item()
    lstm.h2o = Sequential(lstm.h2o)
    lstm.reset_state()
    assert run(lstm, xs).item() == pytest.approx(usual)
    lstm.h2o = Sequential(lstm.h2o, F.exp)
    lstm.reset_state()
    assert run(lstm, xs).item() != pytest.approx(usual)


def test_lstm_takes_a_learned_first_state():
    lstm, h, c = L.LSTM(3), Parameter(np.ones(3)), Parameter(np.ones((1, 3)))
    lstm.h, lstm.c = h, c
    run(lstm, np.random.randn(2, 4, 2))
    assert h.grad.shape == (3,) and np.all(c.grad.data != 0)


@pytest.mark.parametrize("hidden", [3, 130])
def test_lstm_gates_saturate_without_overflow(hidden):
    lstm, x = L.LSTM(hidden, 1), np.full((70, 1), 1e30, np.float32)
    for gate, weight in zip("fiou", [-1, 1, 1, 1], strict=True):
        getattr(lstm, f"x2{gate}").W.data[...] = weight
    lstm(x)
    assert_allclose(lstm(x).data, np.tanh(1), rtol=1e-6)


def branch(lstm, xs):
    run(lstm, xs)
    state = lstm.h, lstm.c
    first = lstm(xs[0]) + lstm(xs[1])
    lstm.h, lstm.c = state
    return first * lstm(xs[2])


def truncated(lstm, xs):
    run(lstm, xs).unchain_backward()
    return lstm(xs[0]) + lstm(xs[1]) + lstm(xs[2])


def handed_over(lstm, xs):
    run(lstm, xs)
    other = L.LSTM(3, 2)
    other.h, other.c = lstm.h, lstm.c
    return other(xs[0]) + other(xs[1])


def masked_in_the_middle(lstm, xs):
    run(lstm, xs)
    return np.where(lstm.h > 0, lstm.h, 0) + lstm(xs[0]) + lstm(xs[1])


def only_c_after_many_steps(lstm, xs):
    run(lstm, np.tile(xs, (20, 1, 1)))
    return lstm.c


@pytest.mark.parametrize(
    "program", [branch, truncated, handed_over, masked_in_the_middle, only_c_after_many_steps]
)
def test_lstm_steps_that_share_their_products_lose_no_gradient(program):
    """With `create_graph`, each step computes its own gradients."""
    lstm = L.LSTM(3, 2)
    y = program(lstm, np.random.randn(4, 2, 2))
    results = []
    for create_graph in (False, False, True):
        lstm.cleargrads()
        y.backward(create_graph=create_graph)
        results.append(np.concatenate([p.grad.data.ravel() for p in lstm.params()]))
    assert_allclose(results[:2], [results[2]] * 2, rtol=1e-4, atol=1e-6)


def test_lstm_notices_weights_that_changed_between_steps():
    lstm, xs = L.LSTM(3, 2), np.random.randn(3, 2, 2)
    run(lstm, xs)
    lstm.h2f.W.data = 2 * lstm.h2f.W.data
    with pytest.raises(RuntimeError, match="changed since"):
        run(lstm, xs)


def test_lstm_under_grad_matches_backward():
    lstm, xs = L.LSTM(3, 2), np.random.randn(5, 2, 2)
    gradient = dezero.grad(lambda lstm: sum((lstm(x) ** 2).sum() for x in xs))(lstm)
    run(lstm, xs)
    for got, param in zip(gradient.params(), lstm.params(), strict=True):
        assert_allclose(got.data, param.grad.data, rtol=1e-5)
