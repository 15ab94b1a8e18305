"""The work that is timed, in DeZero and in transformers.

Each function loads a model, and returns a call for each size. A call gives numbers that all
frameworks must agree on.
"""

import numpy as np

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
DISTILGPT2 = "distilbert/distilgpt2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"

PROMPT, NEW_TOKENS = 16, 32
LORA_BATCH, LORA_LENGTH, RANK, RATE = 2, 128, 8, 1e-4
SENTENCES, SENTENCE_LENGTH = 32, 64


def token_ids(*shape):
    return np.random.default_rng(0).integers(1000, 10000, shape)


def for_one_and_four(generate):
    prompts = token_ids(4, PROMPT)
    return {"1 prompt": lambda: generate(prompts[:1]), "4 prompts": lambda: generate(prompts)}


def our_generate(name, compiled, quantize=None):
    from dezero.models import from_pretrained

    model = from_pretrained(name, quantize=quantize)
    return for_one_and_four(
        lambda ids: model.generate(ids, NEW_TOKENS, stop_id=[], compile=compiled)
    )


def their_generate(name):
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model.generation_config.eos_token_id = None

    def generate(ids):
        ids = torch.from_numpy(ids)
        options = {"max_new_tokens": NEW_TOKENS, "do_sample": False, "pad_token_id": 0}
        return model.generate(ids, attention_mask=torch.ones_like(ids), **options).numpy()

    return for_one_and_four(generate)


def first_adapter(in_size):
    return np.random.default_rng(0).normal(0, in_size**-0.5, (in_size, RANK)).astype(np.float32)


def our_lora(compiled, quantize=None):
    import dezero
    import dezero.functions as F

    model = dezero.models.from_pretrained(SMOLLM2, quantize=quantize)
    dezero.layers.add_lora(model, ["query", "value", "out"], RANK)
    for param in model.params():
        if param.name == "A":
            param.data = first_adapter(len(param))
    optimizer = dezero.optimizers.AdamW(RATE).setup(model)

    def step(ids):
        loss = F.softmax_cross_entropy(model(ids[:, :-1]), ids[:, 1:], axis=-1)
        model.cleargrads()
        loss.backward()
        optimizer.update()
        return loss.data

    run, ids = dezero.compile(step) if compiled else step, token_ids(LORA_BATCH, LORA_LENGTH + 1)
    return {f"{LORA_BATCH} × {LORA_LENGTH} tokens": lambda: run(ids)}


def their_lora():
    import peft
    import torch
    from transformers import AutoModelForCausalLM

    config = peft.LoraConfig(r=RANK, lora_alpha=RANK, target_modules=["q_proj", "v_proj", "o_proj"])
    model = AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    model = peft.get_peft_model(model, config).train()
    for name, param in model.named_parameters():
        if "lora_A" in name:
            param.data.copy_(torch.from_numpy(first_adapter(param.shape[1]).T))
    trained = [param for param in model.parameters() if param.requires_grad]
    optimizer = torch.optim.AdamW(trained, RATE, fused=True)
    ids = torch.from_numpy(token_ids(LORA_BATCH, LORA_LENGTH + 1))

    def step():
        logits = model(ids[:, :-1], use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return {f"{LORA_BATCH} × {LORA_LENGTH} tokens": step}


def sentences():
    """Ids, and the mask of a batch whose sentences have from a quarter to all of its length."""
    lengths = np.linspace(SENTENCE_LENGTH // 4, SENTENCE_LENGTH, SENTENCES).round()
    mask = np.arange(SENTENCE_LENGTH) < lengths[:, None]
    return token_ids(*mask.shape) * mask, mask.astype(np.int64)


def mean_of_real_tokens(states, weights):
    return (states * weights[..., None]).sum(1) / weights.sum(1)[:, None]


def our_embeddings(compiled):
    import dezero

    model, (ids, mask) = dezero.models.from_pretrained(MINILM), sentences()

    def embed(ids, mask):
        with dezero.no_grad(), dezero.test_mode():
            return mean_of_real_tokens(model(ids, mask, 0 * ids).data, mask.astype(np.float32))

    run = dezero.compile(embed) if compiled else embed
    return {f"{SENTENCES} sentences": lambda: run(ids, mask)}


def their_embeddings():
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(MINILM, dtype=torch.float32)
    ids, mask = map(torch.from_numpy, sentences())

    @torch.inference_mode()
    def embed():
        return mean_of_real_tokens(model(ids, mask).last_hidden_state, mask.float()).numpy()

    return {f"{SENTENCES} sentences": embed}


def _generation(name):
    return {
        "eager": lambda: our_generate(name, False),
        "compiled": lambda: our_generate(name, True),
        "transformers": lambda: their_generate(name),
    }


TITLES = {
    "distilgpt2": f"distilgpt2, {NEW_TOKENS} tokens",
    "smollm2": f"SmolLM2, {NEW_TOKENS} tokens",
    "int8": f"SmolLM2 in int8, {NEW_TOKENS} tokens",
    "lora": "SmolLM2, LoRA",
    "minilm": "MiniLM embeddings",
}

JOBS = {
    "distilgpt2": _generation(DISTILGPT2),
    "smollm2": _generation(SMOLLM2),
    "int8": {
        "eager": lambda: our_generate(SMOLLM2, False, "int8"),
        "compiled": lambda: our_generate(SMOLLM2, True, "int8"),
    },
    "lora": {
        "eager": lambda: our_lora(False),
        "compiled": lambda: our_lora(True),
        "eager on int8": lambda: our_lora(False, "int8"),
        "transformers": their_lora,
    },
    "minilm": {
        "eager": lambda: our_embeddings(False),
        "compiled": lambda: our_embeddings(True),
        "transformers": their_embeddings,
    },
}
