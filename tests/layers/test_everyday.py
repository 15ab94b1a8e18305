"""Buffers, hooks, astype, indexing a Sequential and the initialisers."""

import copy

import numpy as np
import pytest

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero import Buffer, Layer, Variable, optimizers
from dezero.models import Sequential
from tests.cases.case import normal
from tests.helpers import close, holder, param

X = normal(4, 3).astype(np.float32)


class Scaled(Layer):
    """Uses a Buffer, then replaces it."""

    def __init__(self):
        self.linear = L.Linear(3, in_size=3)
        self.scale, self.calls = Buffer(np.ones(3, np.float32)), Buffer(np.array(0))

    def forward(self, x):
        y = self.linear(x) * self.scale
        self.scale = 0.5 * self.scale + 0.5 * abs(y).mean(axis=0)
        self.calls += 1
        return y


def train(model, wrap=lambda step: step):
    optimizer = optimizers.AdamW(0.1).setup(model)

    @wrap
    def step(x):
        model.cleargrads()
        (model(x) ** 2).sum().backward()
        optimizer.update()

    for _ in range(3):
        step(X)
    return model.state_dict()


@pytest.mark.filterwarnings("error")
def test_a_buffer_stays_one_when_assigned_and_is_saved(tmp_path):
    model, other = Scaled(), Scaled()
    scale = model.scale
    train(model.freeze().unfreeze())
    assert model.scale is scale and scale.grad is scale.creator is None
    model.save_weights(tmp_path / "w.npz")
    other.load_weights(tmp_path / "w.npz")
    assert other.calls.item() == 3 and np.array_equal(other.scale.data, scale.data)
    assert not np.allclose(scale.data, 1)


def test_buffers_follow_a_compiled_step():
    model = Scaled()
    compiled, eager = train(copy.deepcopy(model), dezero.compile), train(model)
    for name, value in eager.items():
        close(compiled[name], value, rtol=1e-4)


def test_a_checkpointed_layer_changes_its_buffers_once():
    plain = Scaled()
    saving = copy.deepcopy(plain)
    for f in (plain, dezero.checkpoint(saving)):
        (f(f(X)) ** 2).sum().backward()
    assert saving.calls.item() == 2
    close(saving.scale, plain.scale.data)
    close(saving.linear.W.grad, plain.linear.W.grad.data, rtol=1e-5)


def test_writing_into_a_buffer_leaves_the_graph_its_old_values():
    x, queue = Variable(np.ones(2)), Buffer(np.array([2.0, 3.0]))
    y = x * queue
    queue[0] = y[1]
    y.backward()
    close(x.grad, [2, 3])
    close(queue, [3, 3])
    assert not queue.requires_grad


def test_a_buffer_takes_no_value_from_each_example():
    with pytest.raises(TypeError, match="one value for all examples"):
        dezero.vmap(Scaled())(X[:, None])


def test_buffers_change_once_under_grad():
    model = Scaled()
    gradient = dezero.grad(lambda model: model(X).sum())(model)
    close(gradient.linear.b, [4, 4, 4])
    assert model.calls.item() == 1


def test_hooks_see_and_replace_values_in_order():
    layer, seen = L.Linear(2), []
    plain, doubled = layer(X).data, layer(2 * X).data
    handles = [
        layer.register_forward_hook(lambda *call: seen.append(call)),
        layer.register_forward_hook(lambda layer, inputs, y: y + 1),
        layer.register_forward_pre_hook(lambda layer, inputs: 2 * inputs[0]),
    ]
    close(layer(X), doubled + 1)
    ((owner, (x,), y),) = seen
    assert owner is layer and np.array_equal(x, 2 * X) and np.array_equal(y.data, doubled)
    for handle in handles * 2:
        handle.remove()
    close(layer(X), plain)
    with pytest.raises(TypeError, match="callable"):
        layer.register_forward_hook(None)


def test_hooks_count_under_compile_and_grad():
    model, seen = Sequential(L.Linear(2, in_size=3), F.tanh), {}
    compiled = dezero.compile(model)
    plain = compiled(X).data
    with model[0].register_forward_hook(lambda layer, inputs, y: seen.update(y=y) or y * 0):
        for x in (X, 2 * X):
            assert not compiled(x).data.any()
            close(seen["y"], x @ model[0].W.data, rtol=1e-5)
        assert not dezero.grad(lambda model: model(X).sum())(model)[0].W.data.any()
    close(compiled(X), plain)


def test_a_hook_on_a_gate_runs_at_every_step():
    lstm, seen = L.LSTM(2), []
    lstm.x2f.register_forward_hook(lambda *call: seen.append(call))
    for _ in range(3):
        lstm(X)
    assert len(seen) == 3


def test_astype_converts_floats_gradients_and_lazy_layers():
    model = Sequential(Scaled(), L.BatchNorm(), L.Linear(2))
    model[0](X).backward()
    assert model.astype("float64") is model
    assert model[0].linear.W.grad.dtype == np.float64
    model(X)
    dtypes = {name: x.dtype for name, x in model.state_dict().items()}
    assert dtypes.pop("l0/calls").kind == "i" and set(dtypes.values()) == {np.dtype(float)}


def test_training_goes_on_after_astype():
    model = L.Linear(2, dtype=np.float64, in_size=3)
    optimizer = optimizers.Adam().setup(model)
    for dtype in (np.float64, np.float32, np.float16):
        model.astype(dtype).cleargrads()
        before = model.W.data.copy()
        model(X.astype(dtype)).backward()
        optimizer.update()
        assert model.W.dtype == dtype and 0 < abs(model.W.data - before).max() < 0.01


def test_astype_refuses_what_would_lose_the_weights():
    model = holder(small=param([1]), large=param([1e6]))
    with pytest.raises(ValueError, match="too large for float16"):
        model.astype(np.float16)
    with pytest.raises(TypeError, match="floating"):
        model.astype(int)
    assert model.small.dtype == np.float64


def test_a_sequential_is_indexed_like_a_list():
    first, last = L.Linear(5), L.Linear(2)
    model = Sequential(first, F.relu)
    model.append(last)
    assert list(model) == [first, F.relu, last] and model[-1] is model.l2
    close(model[2:](model[:2](X)), model(X).data)
    del model[1]
    assert [name for name, _ in model.named_layers()] == ["", "l0", "l1"]
    with pytest.raises(TypeError, match="not callable"):
        model[0] = 3


@pytest.mark.parametrize("shape", [(200, 300), (60, 40, 3, 5)])
@pytest.mark.parametrize(
    ("ours", "options", "theirs", "their_options"),
    [
        ("xavier_uniform", {"gain": 2}, "xavier_uniform_", {"gain": 2}),
        ("xavier_normal", {}, "xavier_normal_", {}),
        ("he_normal", {"mode": "fan_out"}, "kaiming_normal_", {"mode": "fan_out"}),
        ("he_uniform", {"slope": 0.5}, "kaiming_uniform_", {"a": 0.5}),
        ("lecun_normal", {}, "kaiming_normal_", {"nonlinearity": "linear"}),
        ("truncated_normal", {"std": 0.5}, "trunc_normal_", {"std": 0.5, "a": -1, "b": 1}),
        ("orthogonal", {"gain": 3}, "orthogonal_", {"gain": 3}),
    ],
)
def test_initialisers_have_pytorchs_distributions(shape, ours, options, theirs, their_options):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    W = getattr(L.init, ours)(param(np.zeros(shape), np.float32), **options)
    tensor = torch.empty(shape[::-1] if len(shape) == 2 else shape)
    expected = getattr(torch.nn.init, theirs)(tensor, **their_options).numpy()
    assert (W.shape, W.dtype) == (shape, np.float32)
    levels = [0.02, 0.25, 0.5, 0.75, 0.98]
    close(np.quantile(W.data, levels), np.quantile(expected, levels), 0, 0.08 * expected.std())


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (4, 2, 3)])
def test_orthogonal_weights_keep_lengths(shape):
    W = L.init.orthogonal(param(np.zeros(shape))).data.reshape(shape[0], -1)
    close(np.linalg.svd(W)[1], np.ones(min(W.shape)))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (L.Linear(2).W, "no shape yet"),
        (L.Linear(2).b, "matrix or filters"),
        (L.Linear(2), "such as layer.W"),
        (Variable(np.eye(2, dtype=int)), "fractions"),
    ],
)
def test_initialisers_name_what_they_cannot_fill(target, message):
    with pytest.raises((TypeError, ValueError), match=message):
        L.init.he_normal(target)
