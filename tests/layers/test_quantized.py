"""Layers with int8 weights."""

import copy

import numpy as np
import pytest

import dezero
import dezero.functions as F
import dezero.layers as L

IDS = np.array([[3, 0, 49], [7, 7, 1]])


class Tied(dezero.Model):
    def __init__(self, dtype=np.float32):
        self.tokens = L.EmbedID(50, 70, dtype, fan_in=70)
        self.hidden = [L.Linear(70, nobias, dtype, in_size=70) for nobias in (False, True)]

    def forward(self, ids):
        return self.tokens.logits(self.hidden[1](F.tanh(self.hidden[0](self.tokens(ids)))))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_result_is_close_and_keeps_its_dtype(dtype):
    model = Tied(dtype)
    before = model(IDS).data
    assert L.quantize(model) is model
    after = model(IDS).data
    assert after.dtype == dtype
    assert 0 < abs(after - before).max() < 0.03 * abs(before).max()
    assert [p.name for p in model.params() if p.requires_grad] == ["b"]


def test_gradients_are_those_of_the_expanded_weights():
    model = L.quantize(Tied())
    plain = L.dequantize(copy.deepcopy(model))
    assert type(plain.tokens) is L.EmbedID and plain.hidden[0].W.requires_grad
    for each in (model, plain):
        F.softmax_cross_entropy(each(IDS).reshape(6, 50), IDS.ravel()).backward()
    np.testing.assert_allclose(model.hidden[0].b.grad.data, plain.hidden[0].b.grad.data, atol=1e-6)


def test_training_and_unfreezing_leave_the_weights_alone():
    model = L.quantize(Tied()).freeze().unfreeze()
    before = copy.deepcopy(model.state_dict())
    optimizer = dezero.optimizers.AdamW().setup(model)
    model(IDS).sum().backward()
    optimizer.update()
    changed = [name for name, x in model.state_dict().items() if (x != before[name]).any()]
    assert changed == ["hidden/0/b"]


@pytest.mark.parametrize("name", ["w.npz", "w.safetensors"])
def test_saved_weights_load_into_a_quantized_model(tmp_path, name):
    model, other = L.quantize(Tied()), L.quantize(Tied())
    model.save_weights(tmp_path / name)
    other.load_weights(tmp_path / name)
    np.testing.assert_array_equal(other(IDS).data, model(IDS).data)
    with pytest.raises(ValueError, match="tokens/values: stored, but not in the model"):
        Tied().load_weights(tmp_path / name)


def test_shared_weights_and_subclasses_stay():
    class Doubled(L.Linear):
        def forward(self, x):
            return x @ (2 * self.W)

    layers = [L.Linear(4, in_size=4), L.Linear(4, in_size=4), Doubled(4, in_size=4)]
    layers[1].W = layers[0].W
    twice = L.Linear(4, in_size=4)
    L.quantize(L.quantize(dezero.models.Sequential(*layers, twice, twice)))
    assert [type(x) for x in (*layers, twice)] == [L.Linear, L.Linear, Doubled, L.Int8Linear]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (None, "no weights yet"),
        (np.full((70, 70), np.nan), "NaN"),
        (np.full((70, 70), 1e300), "infinite in float32"),
    ],
)
def test_a_failure_names_the_layer_and_changes_nothing(weights, message):
    model = Tied()
    model.hidden[1].W.data = weights
    with pytest.raises(ValueError, match=f"hidden/1: .*{message}"):
        L.quantize(model)
    assert type(model.tokens) is L.EmbedID


def test_mistakes():
    model = L.quantize(Tied())
    with pytest.raises(ValueError, match="only scheme is 'int8', not 'int4'"):
        L.quantize(model, "int4")
    with pytest.raises(AttributeError, match="logits"):
        _ = model.tokens.W
    with pytest.raises(ValueError, match=r"\(\.\.\., 70\), not \(2, 3\)"):
        model.hidden[0](np.ones((2, 3)))
    with pytest.raises(ValueError, match="ids"):
        model([50])
    with pytest.raises(TypeError, match=r"L\.quantize"):
        L.Int8Linear(3)
    with pytest.raises(ValueError, match="need scales"):
        F.int8_linear(np.ones(65), np.ones((1, 65), np.int8), np.ones((1, 1)))
    with pytest.raises(TypeError, match="int8 values"):
        F.int8_linear(np.ones(3), np.ones((1, 3)), np.ones((1, 1)))
