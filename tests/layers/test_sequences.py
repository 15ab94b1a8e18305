"""The layers that read whole sequences."""

import numpy as np
import pytest

import dezero
import dezero.layers as L
from dezero import Variable, trees
from dezero.kernels import sequence
from dezero.kernels.cells import CELLS
from dezero.kernels.dispatch import tuned_version
from tests.cases.case import normal
from tests.helpers import close
from tests.kernels.compare import needs_native, randn


def torch_twin(torch, layer, in_size):
    kind = type(layer).__name__.removesuffix("Sequence")
    options = {"nonlinearity": layer.forwards[0].cell} if kind == "RNN" else {}
    twin = getattr(torch.nn, kind)(
        in_size, layer.hidden_size, len(layer.forwards), batch_first=True,
        bidirectional=bool(layer.backwards), dtype=torch.float64, **options,
    )  # fmt: skip
    pairs = []
    for suffix, directions in (("", layer.forwards), ("_reverse", layer.backwards)):
        for depth, ours in enumerate(directions):
            Wx, Wh, bx, bh = (
                getattr(twin, f"{name}_l{depth}{suffix}")
                for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
            )
            b, cut = bx + bh, 2 * layer.hidden_size
            b = torch.cat([b[:cut], bx[cut:], bh[cut:]]) if kind == "GRU" else b
            for param, tensor in ((ours.Wx, Wx.T), (ours.Wh, Wh.T), (ours.b, b)):
                param.data = tensor.detach().numpy()
            pairs += [(ours.Wx, Wx), (ours.Wh, Wh), (ours.b, bx)]
    return twin, pairs


@pytest.mark.parametrize("steps", [3, 9], ids=["short", "long enough for native code"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (L.LSTMSequence, {}),
        (L.LSTMSequence, {"num_layers": 2, "bidirectional": True}),
        (L.GRUSequence, {"num_layers": 2, "bidirectional": True}),
        (L.RNNSequence, {"num_layers": 2}),
        (L.RNNSequence, {"activation": "relu", "bidirectional": True}),
    ],
)
def test_sequences_match_pytorch(kind, options, steps):
    torch = pytest.importorskip("torch")
    packing, layer = torch.nn.utils.rnn, kind(5, dtype=np.float64, **options)
    twin, pairs = torch_twin(torch, layer, 4)
    lengths, count = [2, steps, 1], 2 if kind is L.LSTMSequence else 1
    shape = len(layer.forwards + layer.backwards), 3, 5
    arrays = [normal(3, steps, 4), *[normal(*shape, seed=i) for i in range(count)]]
    x, *state = map(Variable, arrays)
    tx, *tstate = (torch.tensor(a, requires_grad=True) for a in arrays)

    y, last = layer(x, state if count > 1 else state[0], lengths=lengths)
    packed = packing.pack_padded_sequence(tx, lengths, batch_first=True, enforce_sorted=False)
    ty, tlast = twin(packed, tuple(tstate) if count > 1 else tstate[0])
    ours = trees.leaves((y, last))
    theirs = trees.leaves((packing.pad_packed_sequence(ty, batch_first=True)[0], tlast))
    for got, want in zip(ours, theirs, strict=True):
        close(got, want.detach().numpy())
    sum(np.sin(y).sum() for y in ours).backward()
    sum(y.sin().sum() for y in theirs).backward()
    for got, want in [(x, tx), *zip(state, tstate, strict=True)]:
        close(got.grad, want.grad.numpy())
    for got, want in pairs:
        close(got.grad.data[..., : len(want)], want.grad.numpy().T)


@needs_native
@pytest.mark.parametrize("cell", ["lstm", "gru"])
@pytest.mark.parametrize(("samples", "size"), [(1, 1), (13, 70), (2, 200), (15, 270)])
def test_native_code_matches_the_reference(cell, samples, size):
    kind, dtype, steps = CELLS[cell], np.float32, 4
    Wx, Wh = (randn(dtype, kind.gates * size, n).T / n**0.5 for n in (3, size))
    x, b = randn(dtype, samples, steps, 3), randn(dtype, kind.terms * size)
    state = list(randn(dtype, kind.states, samples, size))
    for lengths, reverse in [(None, False), (np.arange(samples) % 5, True)]:
        results = []
        for pick in (lambda k: k.reference, lambda k: tuned_version(k, "cpu")):
            settings = lengths, cell, reverse, *state
            y, *last, gates, kept = pick(sequence.sequence)(x, Wx, b, Wh, *settings)
            gradients = pick(sequence.sequence_backward)(np.cos(y), Wh, gates, kept, *settings)
            results.append([y, *last, *gradients])
        for want, got in zip(*results, strict=True):
            assert got.dtype == dtype
            close(got, want, 1e-4, 1e-5)


def loss_of(layer, x, lengths):
    y, (_, c) = layer(x, lengths=lengths)
    return (y * y).sum() + c.sum()


@pytest.mark.parametrize("steps", [3, 9])
def test_padding_reaches_nothing(steps):
    layer, lengths = L.LSTMSequence(3, bidirectional=True), np.array([2, 0], np.uint8)
    x = np.full((2, steps, 4), np.nan)
    x[0, :2] = normal(2, 4)
    padded, alone = (dezero.value_and_grad(loss_of, (0, 1)) for _ in range(2))
    layer(x[:1, :2])
    got, want = padded(layer, x, lengths), alone(layer, x[:1, :2], None)
    assert not got[1][1].data[np.isnan(x)].any()
    for a, b in zip(trees.leaves(got)[:-1], trees.leaves(want)[:-1], strict=True):
        close(a, b.data, 1e-5)


def test_a_sequence_goes_on_from_its_state():
    layer, x = L.GRUSequence(3, num_layers=2, nobias=True), normal(2, 5, 4)
    close(layer(x[:, 2:], layer(x[:, :2])[1])[0], layer(x)[0].data[:, 2:])


def test_compiled_steps_follow_new_lengths_without_a_new_trace():
    layer = L.LSTMSequence(6, in_size=4, bidirectional=True)
    x, gradient = randn(np.float32, 3, 9, 4), dezero.grad(loss_of)
    compiled = dezero.compile(gradient)
    for lengths in np.array([[9, 1, 4], [2, 9, 0]]):
        pairs = zip(*[f(layer, x, lengths).params() for f in (compiled, gradient)], strict=True)
        for got, want in pairs:
            close(got, want.data, 1e-4, 1e-5)
    assert compiled.cache.traces == 1


def test_gradients_for_each_example():
    layer, x, lengths = L.LSTMSequence(2, in_size=4), normal(2, 1, 3, 4), np.array([[3], [1]])
    each = dezero.vmap(dezero.grad(loss_of), (None, 0, 0))(layer, x, lengths).forwards[0].Wh
    for i in range(2):
        close(each[i], dezero.grad(loss_of)(layer, x[i], lengths[i]).forwards[0].Wh.data, 1e-5)


def test_half_precision_is_computed_in_float32():
    layer = L.GRUSequence(3, in_size=4, dtype=np.float16)
    x = normal(2, 9, 4).astype(np.float16)
    y = layer(x)[0]
    y.backward()
    assert y.dtype == layer.forwards[0].Wh.grad.dtype == np.float16
    close(y, layer.astype(np.float32)(x)[0].data.astype(np.float16))


def test_dropout_lies_between_layers_and_stops_in_test_mode():
    layer, x = L.RNNSequence(8, num_layers=2, dropout_ratio=0.5), normal(2, 3, 4)
    (y, h), (_, again) = layer(x), layer(x)
    assert y.data.all() and np.array_equal(h[0], again[0]) and not np.allclose(h[1], again[1])
    with dezero.test_mode():
        close(layer(x)[0], layer(x)[0].data)


def test_a_lazy_layer_loads_saved_weights():
    layer, lazy = (L.LSTMSequence(3, bidirectional=True) for _ in range(2))
    y = layer(normal(2, 3, 4))[0]
    lazy.load_state_dict(layer.state_dict())
    close(lazy(normal(2, 3, 4))[0], y.data)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((2, 4), {}, r"x\[None\]"),
        ((2, 0, 4), {}, "at least one step"),
        ((2, 5, 3), {}, r"write LSTMSequence\(4, in_size=3\)"),
        ((2, 5, 4), {"state": [5, 2]}, "lengths="),
        ((2, 5, 4), {"state": np.zeros((1, 2, 3))}, r"\(h, c\)"),
        ((2, 5, 4), {"lengths": [6, 2]}, r"lengths must lie in \[0, 5\]"),
        ((2, 5, 4), {"lengths": np.ones((2, 5), bool)}, "mask.sum"),
        ((2, 5, 4), {"lengths": [1.5, 2]}, "integers"),
    ],
)
def test_bad_calls_are_named(shape, options, message):
    with pytest.raises(ValueError, match=message):
        L.LSTMSequence(3, 4)(np.zeros(shape), **options)
