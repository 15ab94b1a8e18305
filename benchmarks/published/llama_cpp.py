"""Writes a Llama checkpoint as a Q8_0 file, and times llama.cpp's own benchmark on it."""

import json
import subprocess

import gguf
from transformers import AutoModelForCausalLM

Q8_0 = gguf.GGMLQuantizationType.Q8_0


def write_q8_0(name, path):
    """The file serves for timing only: it has no tokenizer, and transformers' order of features."""
    model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, weights in model.named_parameters():
        stored, x = names.get_name(key, try_suffixes=[".weight"]), weights.detach().numpy()
        if x.ndim == 2:
            writer.add_tensor(stored, gguf.quants.quantize(x, Q8_0), raw_dtype=Q8_0)
        else:
            writer.add_tensor(stored, x)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def seconds(program, path, prompt, new_tokens, threads, flash_attention):
    """For reading a prompt and making the tokens, after llama-bench's own warm-up."""
    options = {"m": path, "p": 0, "n": 0, "pg": f"{prompt},{new_tokens}", "t": threads}
    options |= {"fa": int(flash_attention), "ngl": 0, "r": 1, "o": "json"}
    command = [program, *(str(x) for key, value in options.items() for x in (f"-{key}", value))]
    (result,) = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return result["avg_ns"] / 1e9
