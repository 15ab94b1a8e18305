"""`generate` and `stream`, for every decoder. test_gpt.py has the rules of sampling."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero.models import GPT, Llama, from_pretrained, generation
from tests.models.tiny import IDS, REAL, SIZES, libraries, publish

PROMPTS = [row[real].tolist() for row, real in zip(IDS, REAL, strict=True)]


@pytest.fixture
def model():
    return Llama(SIZES | {"num_key_value_heads": 2, "num_hidden_layers": 1})


def plain_loop(model, ids, count):
    for _ in range(count):
        ids = [*ids, int(model(ids).data[-1].argmax())]
    return ids


@pytest.mark.parametrize("architecture", ["Qwen2ForCausalLM", "GPT2LMHeadModel"])
def test_the_same_greedy_tokens_as_transformers(architecture, tmp_path):
    torch, _ = libraries()
    peer = publish(tmp_path, architecture, eos_token_id=None, bos_token_id=None)
    inputs = {"input_ids": IDS[::2], "attention_mask": REAL[::2].astype(int)}
    tensors = {name: torch.tensor(x) for name, x in inputs.items()}
    expected = peer.generate(**tensors, max_new_tokens=9, do_sample=False, pad_token_id=1)
    assert_array_equal(from_pretrained(tmp_path).generate(**inputs, max_new_tokens=9), expected)


@pytest.mark.parametrize("make", [lambda: Llama(SIZES), lambda: GPT(23, 20, 16, 2, 1)])
def test_prompts_of_different_lengths(make):
    model = make()
    expected = [plain_loop(model, prompt, 6) for prompt in PROMPTS]
    assert [row.tolist() for row in model.generate(PROMPTS, 6)] == expected
    padded = model.generate(IDS, 6, attention_mask=REAL)
    assert_array_equal(padded, np.hstack([IDS, [row[-6:] for row in expected]]))


def test_a_full_cache_is_replaced_by_a_larger_one(model, monkeypatch):
    monkeypatch.setattr(generation, "SMALLEST_CACHE", 2)
    monkeypatch.setattr(generation, "MOST_RESERVED", 2)
    assert model.generate([3, 4], 12).tolist() == plain_loop(model, [3, 4], 12)


def test_the_compiled_step_follows_the_weights(model):
    expected = model.generate(PROMPTS, 12, compile=False)
    assert_array_equal(np.hstack(model.generate(PROMPTS, 12, compile=True)), np.hstack(expected))

    L.add_lora(model, "down")
    model.blocks[0].down.lora.B.data += 1
    changed = model.generate(PROMPTS, 12, compile=True)
    assert changed[0].tolist() == plain_loop(model, PROMPTS[0], 12) != expected[0].tolist()
    assert_array_equal(copy.deepcopy(model).generate(PROMPTS[0], 12), changed[0])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("quantized", [False, True])
def test_one_trace_serves_all_prompts_and_positions(model, quantized):
    model = L.quantize(model) if quantized else model
    prompts = [[5], [1, 2, 3, 4, 5, 6, 7]]
    expected = [plain_loop(model, prompt, 9) for prompt in prompts]
    model.generate([3, 4], 4, compile=True)
    cache = vars(model)[generation.STEPPER].compiled.cache
    cache.call = None  # It would trace, or run a step eagerly.
    assert [model.generate(prompt, 9, compile=True).tolist() for prompt in prompts] == expected
    model.generate([3], 9, top_p=0.9, compile=True)
    assert cache.traces == 1


def test_any_of_several_stop_ids_ends_a_sequence(model):
    new = model.generate(np.full((50, 1), 3), 500, temperature=100, stop_id=[7, 9])[:, 1:]
    stopped = np.isin(new, [7, 9])
    assert_array_equal(stopped, np.maximum.accumulate(stopped, axis=1))
    assert set(new[:, -1]) == {7, 9} and not stopped[:, -2].all()
    assert_array_equal(model.generate([3], 9, stop_id=set(range(23))), plain_loop(model, [3], 1))


def test_the_checkpoint_names_its_stop_ids(model, tmp_path):
    pytest.importorskip("safetensors")
    model.save_pretrained(tmp_path)
    tokens = plain_loop(model, [3], 4)
    (tmp_path / "generation_config.json").write_text(f'{{"eos_token_id": [99, {tokens[1]}]}}')
    model = from_pretrained(tmp_path)
    assert model.generate([3], 4).tolist() == tokens[:2]
    assert model.generate([3], 4, stop_id=[]).tolist() == tokens


def test_top_p_draws_among_the_fewest_tokens_that_reach_it(model):
    p = F.softmax(model([4])).data[0]
    order = np.argsort(-p)
    kept = order[: np.searchsorted(p[order].cumsum(), 0.5) + 1]
    drawn = model.generate(np.full((1000, 1), 4), 1, top_p=0.5)[:, 1]
    assert set(drawn) == set(kept)
    assert_allclose(np.bincount(drawn)[kept] / 1000, p[kept] / p[kept].sum(), atol=0.05)
    assert model.generate([4], 1, top_p=1e-9)[1] == order[0]


def test_streams_are_lazy_and_leave_each_other_and_the_modes_alone(model):
    first, second = model.stream([3, 4], 10**12), model.stream([5, 6], 10**12)
    tokens = [(next(first), next(second)) for _ in range(5)]
    assert dezero.Config.train and dezero.Config.enable_backprop
    assert_array_equal(np.transpose(tokens), model.generate([[3, 4], [5, 6]], 5)[:, 2:])


def test_bad_options_are_refused_before_the_first_token(model):
    for ids, options, message in [
        (IDS, {"top_p": 0}, "top_p must lie in"),
        (IDS, {"attention_mask": REAL[0]}, "attention_mask must be"),
        (IDS, {"attention_mask": REAL * 0}, "a real token in each prompt"),
        (PROMPTS, {"attention_mask": REAL}, "take no attention_mask"),
        ([[1], []], {}, "L >= 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.stream(ids, **options)
    with pytest.raises(TypeError, match="stop_id must be an integer"):
        model.stream(IDS, stop_id="</s>")
    with pytest.raises(TypeError, match="tokenizer"):
        model.generate("Hello")
