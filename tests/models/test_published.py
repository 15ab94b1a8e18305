"""Real checkpoints against the transformers library. `pytest -m published` downloads 2.5 GB."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dezero
from dezero.models import from_pretrained
from tests.models.tiny import libraries, run

pytestmark = pytest.mark.published

TEXTS = ["Ada Lovelace wrote the first program in London, in 1843.", "The capital of France is"]
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"


def load_peer(name, kind):
    torch, transformers = libraries()
    return getattr(transformers, "AutoModel" + kind).from_pretrained(name, dtype=torch.float32)


def tokenize(name, **options):
    tokenizer = libraries()[1].AutoTokenizer.from_pretrained(name, **options)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer(TEXTS, padding=True, return_tensors="np")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", ""),
        ("dslim/bert-base-NER", "ForTokenClassification"),
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "ForSequenceClassification"),
        ("FacebookAI/roberta-base", ""),
        ("distilbert/distilgpt2", "ForCausalLM"),
        (CHAT, "ForCausalLM"),
    ],
)
def test_text_with_padding(name, kind):
    inputs = tokenize(name)
    with dezero.no_grad():
        got = from_pretrained(name)(**inputs).data
    real = inputs.attention_mask.astype(bool) if got.ndim == 3 else ...
    assert_allclose(got[real], run(load_peer(name, kind), **inputs)[real], rtol=0, atol=1e-3)


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", CHAT])
def test_the_same_greedy_text(name):
    torch, _ = libraries()
    inputs, model = tokenize(name, padding_side="left"), from_pretrained(name)
    tensors = {key: torch.tensor(x) for key, x in inputs.items()}
    expected = load_peer(name, "ForCausalLM").generate(
        **tensors, max_new_tokens=20, do_sample=False, pad_token_id=model.stop_ids[0]
    )
    for compile in (False, True):
        assert_array_equal(model.generate(**inputs, max_new_tokens=20, compile=compile), expected)


def photo():
    Image = pytest.importorskip("PIL.Image")
    return Image.effect_mandelbrot((500, 333), (-2, -1, 1, 1), 50).convert("RGB")


def test_vit():
    name = "google/vit-base-patch16-224"
    model, processor = from_pretrained(name), libraries()[1].ViTImageProcessorPil
    x = processor.from_pretrained(name)(photo(), return_tensors="np").pixel_values
    assert_allclose(model.preprocess(photo())[None], x, atol=1e-5)
    expected = run(load_peer(name, "ForImageClassification"), pixel_values=x)
    assert_allclose(model(x).data, expected, rtol=0, atol=1e-3)
    assert model.labels[0].startswith("tench")


def test_a_resnet_against_timm_and_saved_for_transformers(tmp_path):
    timm, name = pytest.importorskip("timm"), "timm/resnet18.a1_in1k"
    model = from_pretrained(name, n_classes=3)
    settings = timm.data.resolve_data_config(model.config["pretrained_cfg"])
    x = timm.data.create_transform(**settings)(photo()).numpy()
    assert_allclose(model.preprocess(photo()), x, atol=1e-5)
    model.save_pretrained(tmp_path)
    expected = run(load_peer(tmp_path, "ForImageClassification"), pixel_values=x[None])
    with dezero.test_mode():
        assert_allclose(model(x[None]).data, expected, rtol=0, atol=1e-3)
    assert np.shape(expected) == (1, 3)
