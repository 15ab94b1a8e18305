"""from_pretrained and save_pretrained, against small random models of the transformers library."""

import json
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero.layers.initializers import placeholders
from dezero.models import GPT, Llama, from_pretrained, hub
from dezero.utils.storage import load_arrays, save_arrays
from tests.models.tiny import IDS, REAL, SIZES, edit_config, libraries, publish, reload, run

pytest.importorskip("safetensors")

LLAMA3 = {
    "rope_type": "llama3", "rope_theta": 50.0, "factor": 4.0, "low_freq_factor": 1.0,
    "high_freq_factor": 4.0, "original_max_position_embeddings": 32,
}  # fmt: skip
VARIANTS = [
    ("BertModel", {"hidden_act": "gelu_new", "layer_norm_eps": 0.1}),
    ("BertForSequenceClassification", {"num_labels": 3}),
    ("BertForTokenClassification", {"num_labels": 12, "hidden_act": "relu"}),
    ("DistilBertModel", {"sinusoidal_pos_embds": True}),
    ("DistilBertForSequenceClassification", {"activation": "relu"}),
    ("DistilBertForTokenClassification", {}),
    ("RobertaModel", {}),
    ("RobertaForSequenceClassification", {"num_labels": 1}),
    ("RobertaForTokenClassification", {"pad_token_id": 3}),
    ("ViTForImageClassification", {"num_labels": 5}),
    ("ViTForImageClassification", {"qkv_bias": False, "image_size": [12, 8], "num_channels": 1}),
    ("LlamaForCausalLM", {"tie_word_embeddings": True, "rms_norm_eps": 0.1}),
    ("LlamaForCausalLM", {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 1}),
    ("LlamaForCausalLM", {"head_dim": 10, "rope_parameters": LLAMA3}),
    ("LlamaModel", {"rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 9.0}}),
    ("Qwen2ForCausalLM", {"num_key_value_heads": 4}),
    ("GPT2LMHeadModel", {"n_inner": 20, "activation_function": "relu"}),
    ("GPT2LMHeadModel", {"tie_word_embeddings": False}),
    ("GPT2Model", {}),
]


def inputs_for(model):
    if hasattr(model, "image_shape"):
        return {"pixel_values": np.random.randn(3, *model.image_shape).astype(np.float32)}
    inputs = {"input_ids": IDS, "attention_mask": REAL.astype(int)}
    return inputs | ({"token_type_ids": IDS % 2} if hasattr(model, "token_types") else {})


def assert_same_results(model, peer, tolerance=1e-4):
    inputs = inputs_for(model)
    got, expected = model(**inputs).data, run(peer, **inputs)
    assert got.shape == expected.shape
    real = REAL if got.shape[:2] == REAL.shape else ...
    assert_allclose(got[real].astype(float), expected[real], rtol=0, atol=tolerance)


@pytest.fixture
def folder(tmp_path):
    """A Llama that was saved without the transformers library."""
    Llama(SIZES | {"tie_word_embeddings": True}).save_pretrained(tmp_path)
    return tmp_path


def edit_weights(folder, change):
    arrays = load_arrays(folder / hub.WEIGHTS)
    save_arrays(folder / hub.WEIGHTS, {k: x for k, x in change(arrays).items() if x is not None})


@pytest.mark.parametrize(("architecture", "settings"), VARIANTS)
def test_each_family_loads_and_saves(architecture, settings, tmp_path):
    peer = publish(tmp_path, architecture, **settings)
    model = from_pretrained(tmp_path)
    assert_same_results(model, peer)
    for param in model.params():
        param.data *= 1.1
    model.save_pretrained(tmp_path / "saved")
    assert_same_results(model, reload(tmp_path / "saved", architecture))


@pytest.mark.parametrize("architecture", ["LlamaForCausalLM", "RobertaForSequenceClassification"])
def test_gradients_match(architecture, tmp_path):
    torch, _ = libraries()
    peer, inputs = (
        publish(tmp_path, architecture),
        {"input_ids": IDS[:2], "attention_mask": REAL[:2]},
    )
    model = from_pretrained(tmp_path)
    F.sin(model(**inputs)[:, 3 % len(model.labels)]).sum().backward()
    logits = peer(**{name: torch.tensor(x) for name, x in inputs.items()}).logits
    logits[:, 3 % len(model.labels)].sin().sum().backward()
    for param in model.params():  # The gradients get their stored names by being saved.
        param.data = param.grad.data
    model.save_pretrained(tmp_path / "gradients")
    got = reload(tmp_path / "gradients", architecture).state_dict()
    for name, param in peer.named_parameters():
        assert_allclose(got[name], param.grad, atol=1e-4, rtol=1e-3, err_msg=name)


@pytest.mark.parametrize("stored", ["float16", "bfloat16"])
def test_half_precision_and_shards(stored, tmp_path):
    peer = publish(tmp_path, "LlamaForCausalLM", stored, shard="2kB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 3
    assert_same_results(from_pretrained(tmp_path), peer)
    model = from_pretrained(tmp_path, dtype=stored)
    assert {param.dtype.name for param in model.params()} == {model(IDS).dtype.name} == {stored}
    assert_same_results(model, peer, tolerance=0.25)
    assert model.generate(IDS, 3, stop_id=[]).shape == (3, 10)
    model.save_pretrained(tmp_path / "saved")
    assert_array_equal(
        *(run(x, input_ids=IDS) for x in (peer, reload(tmp_path / "saved", "LlamaForCausalLM")))
    )

    shard = sorted(tmp_path.glob("*.safetensors"))[1]
    shard.unlink()
    with pytest.raises(FileNotFoundError, match=shard.name):
        from_pretrained(tmp_path)


@pytest.mark.parametrize("options", [{}, {"dtype": "float16"}, {"quantize": "int8"}])
def test_loading_needs_little_more_memory_than_the_model(options, tmp_path, monkeypatch):
    sizes = {"vocab_size": 16_000, "hidden_size": 256, "tie_word_embeddings": True}
    with placeholders():
        Llama(SIZES | sizes).save_pretrained(tmp_path)
    monkeypatch.setattr(hub, "PIECE_ELEMENTS", 1 << 15)  # in proportion to this small model
    tracemalloc.start()
    try:
        model = from_pretrained(tmp_path, **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.3 * sum(param.data.nbytes for param in model.params())


@pytest.mark.parametrize(
    "architecture", ["LlamaForCausalLM", "GPT2LMHeadModel", "BertForSequenceClassification"]
)
def test_int8(architecture, tmp_path):
    peer = publish(tmp_path, architecture)
    model = from_pretrained(tmp_path, quantize="int8")
    assert model.tokens.values.dtype == model.blocks[1].attention.key.values.dtype == np.int8
    assert_same_results(model, peer, tolerance=0.2)
    model.save_pretrained(tmp_path / "saved")
    assert_same_results(model, reload(tmp_path / "saved", architecture))


@pytest.mark.parametrize(
    ("stored", "head", "saved"),
    [
        ("BertForMaskedLM", None, "BertForSequenceClassification"),
        ("BertForSequenceClassification", "token", "BertForTokenClassification"),
        ("DistilBertForSequenceClassification", None, "DistilBertForSequenceClassification"),
        ("RobertaForMaskedLM", None, "RobertaForSequenceClassification"),
        ("RobertaForTokenClassification", None, "RobertaForTokenClassification"),
        ("ViTModel", None, "ViTForImageClassification"),
    ],
)
def test_a_new_head(stored, head, saved, tmp_path):
    peer = publish(tmp_path, stored)
    assert_same_results(from_pretrained(tmp_path, head="none"), peer.base_model)
    model = from_pretrained(tmp_path, n_classes=5, head=head)
    inputs = inputs_for(model)
    assert model(**inputs).shape[-1] == len(model.labels) == 5
    assert_array_equal(
        model.features(**inputs).data, from_pretrained(tmp_path, head="none")(**inputs).data
    )
    assert "classifier" not in L.add_lora(model) and model.classifier.W.requires_grad
    with pytest.raises(ValueError, match="merge_lora"):
        model.save_pretrained(tmp_path / "saved")
    L.merge_lora(model)
    model.save_pretrained(tmp_path / "saved")
    assert_same_results(model, reload(tmp_path / "saved", saved))


def test_a_stored_head_that_differs_from_the_tied_embedding_is_used(folder):
    embedding = load_arrays(folder / hub.WEIGHTS)["model.embed_tokens.weight"]
    tied = from_pretrained(folder)(IDS).data
    edit_weights(folder, lambda arrays: arrays | {"lm_head.weight": embedding})
    assert from_pretrained(folder).head is None
    edit_weights(folder, lambda arrays: arrays | {"lm_head.weight": 2 * embedding})
    assert_allclose(from_pretrained(folder)(IDS).data, 2 * tied, atol=1e-5)


def test_a_gpt_of_our_own_saves_for_transformers(tmp_path):
    model = GPT(23, 8, 16, 2, 1)
    model.save_pretrained(tmp_path)
    assert_same_results(model, reload(tmp_path, "GPT2LMHeadModel"))


def test_rotary_settings_as_transformers_4_wrote_them(tmp_path):
    peer = publish(tmp_path, "LlamaForCausalLM", rope_parameters=LLAMA3)
    scaling = {key: value for key, value in LLAMA3.items() if key != "rope_theta"}
    edit_config(tmp_path, rope_parameters=None, rope_theta=50, rope_scaling=scaling)
    assert_same_results(from_pretrained(tmp_path), peer)


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("BertModel", {"position_embedding_type": "relative_key"}),
        ("BertModel", {"is_decoder": True}),
        ("BertModel", {"architectures": ["BertForQuestionAnswering"]}),
        ("DistilBertModel", {"activation": "mish"}),
        ("Qwen2Model", {"use_sliding_window": True}),
        ("GPT2Model", {"scale_attn_weights": False}),
    ],
)
def test_a_setting_that_is_not_implemented_is_named(architecture, changes, tmp_path):
    publish(tmp_path, architecture)
    edit_config(tmp_path, **changes)
    with pytest.raises(ValueError, match=f"has {next(iter(changes))}="):
        from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "t5"}, "model_type='t5', but DeZero implements only 'bert'"),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 2}}, "rope_type='yarn'"),
        ({"rope_scaling": "linear"}, "rope_scaling='linear'"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor=0.5"),
        ({"quantization_config": {"bits": 4}}, "quantization_config="),
        ({"hidden_size": "16"}, "hidden_size='16'"),
        ({"tie_word_embeddings": "false"}, "tie_word_embeddings='false'"),
        ({"eos_token_id": "</s>"}, "eos_token_id='</s>'"),
        ({"intermediate_size": 25}, r"gate_proj.weight .*stored as float32 \(24, 16\)"),
        ({"hidden_size": 10**10, "head_dim": 4}, "hidden_size=10000000000, but"),
        ({"num_hidden_layers": 1}, "model.layers.1.mlp.up_proj.weight: stored, but not in"),
        ({"tie_word_embeddings": False}, "lm_head.weight for head/W: in the model, but not"),
    ],
)
def test_a_config_that_does_not_fit_is_explained(folder, changes, message):
    edit_config(folder, **changes)
    with pytest.raises(ValueError, match=message):
        from_pretrained(folder)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"model.extra.weight": np.ones(2)}, {}, "model.extra.weight: stored, but not in"),
        ({"model.norm.weight": None}, {}, "norm.weight for norm/gamma: in the model, but not"),
        ({"model.norm.weight": np.ones(16, np.int8)}, {}, "stored as int8"),
        ({"model.norm.weight": np.full(16, 1e6)}, {"dtype": "float16"}, "too large for float16"),
        ({}, {"dtype": "int8"}, "pass quantize='int8'"),
        ({}, {"dtype": "auto"}, "must be a floating type"),
        ({}, {"quantize": "int4"}, "quantize must be None or 'int8'"),
        ({}, {"n_classes": 2}, "Its heads are"),
        ({}, {"revision": "main"}, "has no revisions"),
    ],
)
def test_bad_weights_and_options_are_explained(folder, changes, options, message):
    edit_weights(folder, lambda arrays: arrays | changes)
    with pytest.raises(ValueError, match=message):
        from_pretrained(folder, **options)


def test_a_shard_must_lie_beside_its_index(folder):
    (folder / hub.WEIGHTS).unlink()
    (folder / hub.SHARD_INDEX).write_text(json.dumps({"weight_map": {"a": "../x.safetensors"}}))
    with pytest.raises(ValueError, match="beside it"):
        from_pretrained(folder)


def test_a_refused_save_leaves_the_folder_as_it_was(folder):
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    model = from_pretrained(folder)
    del model.blocks[1]
    with pytest.raises(ValueError, match="no longer fit model.config"):
        model.save_pretrained(folder)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before
    model.config["num_hidden_layers"] = 1
    model.save_pretrained(folder)
    assert_array_equal(from_pretrained(folder)(IDS).data, model(IDS).data)


def test_offline_the_error_says_what_to_fetch(monkeypatch, tmp_path):
    library = pytest.importorskip("huggingface_hub")
    download = library.hf_hub_download
    monkeypatch.setattr(
        library,
        "hf_hub_download",
        lambda *args, **options: download(
            *args, **options | {"cache_dir": tmp_path, "local_files_only": True}
        ),
    )
    with pytest.raises(FileNotFoundError, match="hf download some/model --revision v2 "):
        from_pretrained("some/model", revision="v2")


def test_a_compiled_encoder_takes_a_mask(tmp_path):
    publish(tmp_path, "RobertaForTokenClassification")
    model = from_pretrained(tmp_path)
    compiled = dezero.compile(model)
    with dezero.no_grad():
        for rows in ([0, 1], [2, 0]):
            inputs = {"input_ids": IDS[rows], "attention_mask": REAL[rows]}
            assert_allclose(compiled(**inputs).data, model(**inputs).data, atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"size": {"height": 12, "width": 16}, "resample": 3, "image_mean": [0.1, 0.2, 0.3]},
        {"size": 12, "do_normalize": False, "rescale_factor": 0.01},
        {"size": 16, "do_center_crop": True, "crop_size": {"height": 9, "width": 12}},
        {"size": {"shortest_edge": 14}, "do_center_crop": True, "crop_size": 12, "resample": 0},
        {"do_resize": False, "do_rescale": False},
    ],
)
def test_a_vit_prepares_images_by_its_own_settings(settings, tmp_path):
    Image = pytest.importorskip("PIL.Image")
    publish(tmp_path, "ViTForImageClassification")
    processor = libraries()[1].ViTImageProcessorPil(**settings)
    processor.save_pretrained(tmp_path)
    from_pretrained(tmp_path).save_pretrained(tmp_path / "saved")
    image = Image.fromarray(np.random.randint(256, size=(37, 50, 3), dtype=np.uint8))
    got = from_pretrained(tmp_path / "saved").preprocess(image)
    assert got.dtype == np.float32
    assert_allclose(got, processor(image, return_tensors="np").pixel_values[0], atol=1e-5)
