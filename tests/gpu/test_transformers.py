"""The families of published models, generation and LoRA give the CPU's results."""

import copy

import numpy as np
import pytest

import dezero.layers as L
from dezero.models import Llama, Roberta, ViT
from tests.gpu.compare import assert_matches
from tests.models.tiny import FAMILY_SIZES, IDS, REAL

LLAMA = FAMILY_SIZES["Llama"] | {"num_hidden_layers": 1}


@pytest.mark.parametrize("family", [Llama, Roberta, ViT])
def test_results(cupy, family):
    model = family(FAMILY_SIZES[family.ARCHITECTURE] | {"num_hidden_layers": 1})
    inputs = [np.random.rand(2, 3, 12, 12)] if family is ViT else [IDS, REAL]
    expected = model(*inputs).data
    model.to_gpu()
    assert_matches(model(*map(cupy.asarray, inputs)).data, expected)


def test_prompts_of_different_lengths(cupy):
    model, prompts = Llama(LLAMA), [[3, 4, 5], [6]]
    expected = model.generate(prompts, 4)
    model.to_gpu()
    for got, row in zip(model.generate(prompts, 4), expected, strict=True):
        assert_matches(got, row)
    assert model.generate(IDS, 2, top_p=0.5, stop_id=[], attention_mask=REAL).shape == (3, 9)


@pytest.mark.parametrize("convert", [lambda model: model, L.quantize])
def test_lora(cupy, convert, tmp_path):
    model = convert(Llama(LLAMA))
    other = copy.deepcopy(model)
    model.to_gpu()
    L.add_lora(model, "down")
    model(cupy.asarray(IDS)).sum().backward()
    B = model.blocks[0].down.lora.B
    B.data = B.grad.data / 100
    L.save_lora(model, tmp_path / "adapter")
    L.load_lora(model, tmp_path / "adapter")
    L.load_lora(other, tmp_path / "adapter")
    assert_matches(model(cupy.asarray(IDS)).data, other(IDS).data)
    L.merge_lora(model)
    assert all(isinstance(param.data, cupy.ndarray) for param in model.params())
