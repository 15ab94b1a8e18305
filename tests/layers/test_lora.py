"""LoRA: choosing layers, training, saving the adapters alone, and merging them."""

import copy
import pickle

import numpy as np
import pytest
from numpy.random import randn
from numpy.testing import assert_allclose, assert_array_equal

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero.models import Sequential
from dezero.utils.storage import load_arrays, save_arrays

X = np.random.default_rng(0).normal(size=(2, 3, 8)).astype(np.float32)


@pytest.fixture
def block():
    return L.TransformerBlock(8, 2)


def train(model, x=X, steps=3):
    optimizer = dezero.optimizers.AdamW(0.05).setup(model)
    for _ in range(steps):
        model.cleargrads()
        ((model(x) - 1) ** 2).mean().backward()
        optimizer.update()
    return model


def trainable(model):
    return [name for name, param in model.named_params() if param.requires_grad]


def test_only_the_adapters_train(block):
    y, before = block(X).data, copy.deepcopy(block.state_dict())
    assert L.add_lora(block, ["attention.query", "fc2"], rank=2) == ["attention/query", "fc2"]
    assert trainable(block) == [f"{x}/lora/{k}" for x in ("attention/query", "fc2") for k in "AB"]
    assert_array_equal(block(X).data, y)
    assert np.mean((train(block)(X).data - 1) ** 2) < np.mean((y - 1) ** 2)
    for name, x in before.items():
        assert_array_equal(block.state_dict()[name], x)


def test_the_update_and_its_gradients_follow_the_formula():
    layer, x = L.Linear(3, in_size=4, dtype=float), randn(5, 4)
    L.add_lora(layer, rank=2, alpha=6)
    A, B = layer.lora.A.data, randn(2, 3)
    layer.lora.B.data = B
    assert_allclose(layer(x).data, x @ (layer.W.data + 3 * A @ B))
    gradients = dezero.grad(lambda layer: layer(x).sum())(layer).lora
    gW = x.T @ np.ones((5, 3))
    assert_allclose(gradients.A.data, 3 * gW @ B.T)
    assert_allclose(gradients.B.data, 3 * A.T @ gW)


@pytest.mark.parametrize("name", ["adapter", "adapter.safetensors"])
def test_adapters_save_alone_and_merge(block, tmp_path, name):
    if "." in name:
        pytest.importorskip("safetensors")
    other, names = copy.deepcopy(block), list(block.state_dict())
    L.add_lora(block, "value", rank=2, alpha=5)
    L.add_lora(block, "fc1", rank=3)
    block.norm2.unfreeze()
    y = train(block)(X).data
    L.save_lora(block, tmp_path / name)
    assert len(load_arrays(next(tmp_path.iterdir()))) == 2 * 3 + 2

    L.add_lora(other, ["value", "out"], rank=1)
    L.load_lora(train(other), tmp_path / name)  # which replaces those
    assert sorted(trainable(other)) == sorted(trainable(block))
    assert_array_equal(other(X).data, y)
    merged = pickle.loads(pickle.dumps(other))
    L.merge_lora(merged)
    assert trainable(merged) == names
    assert_allclose(merged(X).data, y, atol=1e-5)
    assert_array_equal(other(X).data, y)


def test_running_statistics_are_saved_too(tmp_path):
    model, x = Sequential(L.Linear(4), L.BatchNorm()), X[0]
    model(x)
    other = copy.deepcopy(model)
    L.add_lora(model)
    L.save_lora(train(model, x), tmp_path / "adapter")
    L.load_lora(other, tmp_path / "adapter")
    with dezero.test_mode():
        assert_array_equal(other(x).data, model(x).data)


@pytest.mark.parametrize("convert", [L.quantize, lambda block: block.astype(np.float16)])
def test_on_top_of_smaller_weights(block, convert, tmp_path):
    convert(block)
    other, x = copy.deepcopy(block), X.astype(block.fc1.dtype)
    start = block(x).data
    L.add_lora(block, rank=2)
    y = train(block, x)(x).data
    assert block.fc1.lora.A.dtype == np.float32 and y.dtype == x.dtype
    assert np.mean((y - 1) ** 2) < 0.8 * np.mean((start - 1) ** 2)
    L.save_lora(block, tmp_path / "adapter")
    L.load_lora(other, tmp_path / "adapter")
    assert_array_equal(other(x).data, y)
    L.merge_lora(block)
    assert type(block.fc1) is type(other.fc1)
    assert_allclose(block(x).data, y, atol=0.05)


def test_merging_leaves_a_layer_that_shares_the_matrix_alone():
    model = Sequential(L.Linear(8, in_size=8), L.Linear(8, in_size=8))
    model.l1.W = model.l0.W
    L.add_lora(model, "l0")
    y = train(model)(X).data
    L.merge_lora(model)
    assert_allclose(model(X).data, y, atol=1e-5)


def test_the_layers_inside_a_recurrent_cell_get_their_update():
    cell, x = L.LSTM(4, in_size=8), X[0]
    L.add_lora(cell, "x2f")
    (cell(x) + cell(x)).sum().backward()
    assert cell.x2f.lora.B.grad.data.any()


def test_a_compiled_step_trains_the_same(block):
    L.add_lora(block, "fc*")
    other = copy.deepcopy(block)
    optimizer = dezero.optimizers.AdamW(0.05).setup(other)

    @dezero.compile
    def step(x):
        other.cleargrads()
        F.mean((other(x) - 1) ** 2).backward()
        optimizer.update()

    for _ in range(3):
        step(X)
    assert_allclose(other(X).data, train(block)(X).data, atol=1e-4)


def test_a_file_that_does_not_fit_changes_nothing(block, tmp_path):
    path, wider = tmp_path / "adapter.npz", L.TransformerBlock(8, 2, hidden_size=5)
    block.save_weights(path)
    with pytest.raises(ValueError, match="holds no adapter"):
        L.load_lora(block, path)
    L.add_lora(block, ["query", "fc1"])
    L.save_lora(block, path)
    names = trainable(wider)
    with pytest.raises(ValueError, match=r"fc1/lora/B: stored with shape \(8, 32\)"):
        L.load_lora(wider, path)
    assert trainable(wider) == names
    arrays = load_arrays(path)
    for changes, message in [
        ({"fc9/lora/A": randn(2)}, "fc9/lora/A: stored, but not in the model"),
        ({"fc1/lora/alpha": np.array(np.nan)}, "alpha must be a positive number"),
    ]:
        save_arrays(path, arrays | changes)
        with pytest.raises(ValueError, match=message):
            L.load_lora(block, path)


def test_bad_input_is_refused(block):
    for call, message in [
        (lambda: L.add_lora(block, ["query", "q_proj"]), "'q_proj'. It has: query, key, value"),
        (lambda: L.add_lora(block, []), "no Linear layer"),
        (lambda: L.add_lora(block, rank=0), "rank must be a positive integer"),
        (lambda: L.add_lora(block, alpha=0), "alpha must be a positive number"),
        (lambda: L.add_lora(Sequential(L.Linear(2))), "l0 has no weights yet"),
        (lambda: L.merge_lora(block), "has no adapters"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert len(trainable(block)) == len(block.state_dict())
    L.add_lora(block, "key")
    with pytest.raises(ValueError, match="attention/key has an adapter"):
        L.add_lora(block)
