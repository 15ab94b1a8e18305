"""GPT: its cache, its generation, and loading GPT-2's files."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dezero
import dezero.functions as F
from dezero.models import GPT
from dezero.utils.storage import save_arrays

CONFIG = {
    "model_type": "gpt2", "vocab_size": 11, "n_positions": 6, "n_embd": 8, "n_head": 2,
    "n_layer": 2, "n_inner": 12, "layer_norm_epsilon": 0.01, "activation_function": "gelu_new",
}  # fmt: skip
IDS = np.array([[3, 1, 4, 1, 5], [9, 2, 6, 5, 3]])


@pytest.fixture
def model():
    return GPT(11, 6, 8, 2, 2, dtype=np.float64)


@pytest.fixture
def stored():
    """Random weights in GPT-2's layout."""
    shapes = {"ln_1": (8,), "ln_2": (8,), "attn.c_attn": (8, 24), "attn.c_proj": (8, 8)}
    shapes |= {"mlp.c_fc": (8, 12), "mlp.c_proj": (12, 8)}
    layers = {f"h.{i}.{name}": shape for i in range(2) for name, shape in shapes.items()}
    arrays = {"wte.weight": np.random.randn(11, 8), "wpe.weight": np.random.randn(6, 8)}
    for name, shape in (layers | {"ln_f": (8,)}).items():
        arrays[f"{name}.weight"] = np.random.randn(*shape) / 2
        arrays[f"{name}.bias"] = np.random.randn(shape[-1])
    arrays["h.0.attn.bias"] = np.tri(6)[None, None]
    return {name: x.astype(np.float32) for name, x in arrays.items()}


def publish(folder, stored, prefix="transformer.", **changes):
    pytest.importorskip("safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIG | changes))
    save_arrays(folder / "model.safetensors", {prefix + name: x for name, x in stored.items()})
    return folder


def gpt2_logits(w, ids):
    """GPT-2 on one sequence, in NumPy."""

    def dense(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    def norm(x, name):
        z = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 0.01)
        return z * w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][ids].astype(float) + w["wpe.weight"][: len(ids)]
    for h in ("h.0", "h.1"):
        qkv = dense(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn")
        q, k, v = qkv.reshape(-1, 3, 2, 4).transpose(1, 2, 0, 3)
        e = np.tril(np.exp(q @ k.mT / 2))
        x += dense(np.hstack(e / e.sum(2, keepdims=True) @ v), f"{h}.attn.c_proj")
        u = dense(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc")
        u *= (1 + np.tanh(np.sqrt(2 / np.pi) * (u + 0.044715 * u**3))) / 2
        x += dense(u, f"{h}.mlp.c_proj")
    return norm(x, "ln_f") @ w["wte.weight"].T


@pytest.mark.parametrize("prefix", ["transformer.", ""])
def test_from_a_folder(tmp_path, stored, prefix):
    state = np.random.get_state()[1].copy()
    model = GPT.from_pretrained(publish(tmp_path, stored, prefix))
    assert_array_equal(np.random.get_state()[1], state)
    logits = pickle.loads(pickle.dumps(model))(IDS)
    assert logits.dtype == np.float32 and all(p.data.flags.writeable for p in model.params())
    assert_allclose(logits.data, [gpt2_logits(stored, ids) for ids in IDS], atol=1e-4)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"model_type": "bert"}, "model_type='bert'"),
        ({"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx=True"),
        ({"n_embd": None}, "n_embd=None, but it must be a positive integer"),
        ({"n_layer": 1}, "h.1.mlp.c_fc.weight: stored, but not in the model"),
        ({"n_layer": 10**9}, "n_layer=1000000000, but .* up to 1000"),
        ({"vocab_size": 10**12}, r"tokens/W: stored as float32 \(11, 8\)"),
    ],
)
def test_a_configuration_that_does_not_fit_is_named(tmp_path, stored, changes, message):
    with pytest.raises(ValueError, match=message):
        GPT.from_pretrained(publish(tmp_path, stored, **changes))


def test_missing_and_broken_files_are_named(tmp_path, stored):
    with pytest.raises(FileNotFoundError, match="is not a folder"):
        GPT.from_pretrained(str(tmp_path / "absent"))
    with pytest.raises(FileNotFoundError, match=r"has no config\.json"):
        GPT.from_pretrained(tmp_path)
    for name in ("model.safetensors", "config.json"):
        path = publish(tmp_path, stored) / name
        path.write_bytes(path.read_bytes()[:-9])
        with pytest.raises(ValueError, match=name):
            GPT.from_pretrained(tmp_path)


def test_the_cache_continues_a_sequence(model):
    cache = model.new_cache()
    parts = [model(part, cache).data for part in np.split(IDS, [2, 3], axis=1)]
    assert_allclose(np.hstack(parts), model(IDS).data, atol=1e-12)
    with pytest.raises(ValueError, match="7 tokens exceed the context size, 6"):
        model(IDS[:, :2], cache)


def test_greedy_generation_matches_a_plain_loop_past_the_context(model):
    ids = IDS[:, :2]
    for _ in range(7):
        ids = np.hstack([ids, model(ids[:, -6:]).data[:, -1:].argmax(2)])
    assert_array_equal(model.generate(IDS[:, :2].astype(np.uint8), 7), ids)
    assert_array_equal(model.generate(IDS[0, :2].tolist(), 7, temperature=5, top_k=1), ids[0])
    assert_array_equal(model.generate(IDS, 0), IDS)


def test_generation_computes_each_position_once(model, monkeypatch):
    lengths, embed = [], model.tokens.forward
    monkeypatch.setattr(model.tokens, "forward", lambda x: lengths.append(len(x)) or embed(x))
    model.generate([1, 2, 3], 4)
    assert lengths == [3, 1, 1, 1]


def test_sampling_follows_the_probabilities(model):
    p = F.softmax(model([4]) / 2).data[0]
    p = np.where(p >= np.sort(p)[-3], p, 0)
    drawn = model.generate(np.full((2000, 1), 4), 1, temperature=2, top_k=3)[:, 1]
    assert set(drawn) == set(np.flatnonzero(p))
    assert_allclose(np.bincount(drawn, minlength=11) / 2000, p / p.sum(), atol=0.04)


def test_generation_ends_when_every_sequence_has_stopped(model):
    stopped = model.generate(IDS, 1000, temperature=100, stop_id=7)[:, 5:] == 7
    assert_array_equal(stopped, np.maximum.accumulate(stopped, axis=1))
    assert stopped[:, -1].all() and not stopped[:, -2].all()


def test_generation_uses_no_dropout():
    model = GPT(11, 6, 8, 2, 1, dropout_ratio=0.9)
    assert_array_equal(model.generate(IDS, 9), model.generate(IDS, 9))
    assert dezero.Config.train and not np.allclose(model(IDS).data, model(IDS).data)


def test_bad_input_is_refused(model):
    for ids, options, message in [
        ([], {}, "L >= 1"),
        ([11], {}, r"ids must lie in \[0, 10\]"),
        ([1], {"temperature": -1}, "must not be negative"),
        ([1], {"top_k": 0}, "top_k must be a positive integer"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.generate(ids, **options)
    with pytest.raises(TypeError, match="ids must be integers"):
        model([1.5])
    model.norm.gamma.data[0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        model.generate([1])


@pytest.mark.published
def test_distilgpt2_matches_the_transformers_library():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    name = "distilbert/distilgpt2"
    model, peer = GPT.from_pretrained(name), transformers.GPT2LMHeadModel.from_pretrained(name)
    prompt = np.array([[464, 3139, 286, 4881, 318]])  # "The capital of France is"
    with torch.no_grad():
        for ids in (prompt, np.random.randint(50257, size=(2, 100))):
            assert_allclose(model(ids).data, peer(torch.tensor(ids)).logits, rtol=0, atol=1e-3)
        expected = peer.generate(torch.tensor(prompt), max_new_tokens=12, do_sample=False)
    assert_array_equal(model.generate(prompt, 12), expected)
