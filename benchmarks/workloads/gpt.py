"""Token and position embeddings, pre-norm causal blocks, a layer norm and a linear head."""

import numpy as np

from benchmarks.workloads import dense


def make(layers, width, heads, ids, vocabulary):
    rng, (batch, context) = np.random.default_rng(0), ids
    tables = [dense.normal(rng, size, width) for size in (vocabulary, context)]
    blocks = [  # query, key, value, out, and the MLP's two
        dense.dense_weights(rng, [width] * 5 + [4 * width, width]) for _ in range(layers)
    ]
    head = dense.normal(rng, width, vocabulary, fan_in=width)
    return (heads, tables, blocks, head), [
        tuple(rng.integers(vocabulary, size=(2, batch, context))) for _ in range(dense.BATCHES)
    ]


def multiplications(layers, width, heads, ids, vocabulary):
    batch, context = ids  # Causal attention needs half of its two products.
    return 3 * batch * context * width * (layers * (12 * width + context) + vocabulary)


def in_dezero(weights):
    import dezero
    import dezero.functions as F
    import dezero.layers as L

    heads, (tokens, positions), blocks, head = weights
    width, vocabulary = head.shape
    model = dezero.Model()
    model.tokens, model.positions = L.EmbedID(vocabulary, width), dezero.Parameter(positions)
    model.blocks = [L.TransformerBlock(width, heads, causal=True) for _ in blocks]
    model.norm, model.head = L.LayerNorm(width), L.Linear(vocabulary)
    model.tokens.W.data, model.head.W.data = tokens, head
    for block, matrices in zip(model.blocks, blocks, strict=True):
        a = block.attention
        linears = a.query, a.key, a.value, a.out, block.fc1, block.fc2
        for linear, W in zip(linears, matrices, strict=True):
            linear.W.data = W

    def loss_of(ids, t):
        x = model.tokens(ids) + model.positions
        for block in model.blocks:
            x = block(x)
        return F.softmax_cross_entropy(model.head(model.norm(x)).reshape(-1, vocabulary), t)

    return model, loss_of


def in_torch(weights):
    import torch
    from torch import nn

    heads, (tokens, positions), blocks, head = weights
    width, vocabulary = head.shape
    model = nn.Module()
    model.tokens = nn.Embedding.from_pretrained(torch.tensor(tokens), freeze=False)
    model.positions, model.blocks = nn.Parameter(torch.tensor(positions)), nn.ModuleList()
    model.norm, model.head = nn.LayerNorm(width), dense.torch_mlp([head], nn.Identity)[0]
    model.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(len(positions)))
    for *qkv, out, W1, W2 in blocks:
        block = nn.TransformerEncoderLayer(
            width, heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
        )
        block.self_attn.in_proj_weight.data = torch.tensor(np.hstack(qkv).T).contiguous()
        linears = dense.torch_mlp([out, W1, W2], nn.Identity)[::2]
        block.self_attn.out_proj, block.linear1, block.linear2 = linears
        model.blocks.append(block)

    def loss_of(ids, t):
        x = model.tokens(ids) + model.positions
        for block in model.blocks:
            x = block(x, model.mask, is_causal=True)
        logits = model.head(model.norm(x))
        return nn.functional.cross_entropy(logits.reshape(-1, vocabulary), t.reshape(-1))

    return model, loss_of


def in_jax(weights):
    import jax

    heads, tables, blocks, head = weights

    def norm(x, gamma, beta):
        deviation = x - x.mean(-1, keepdims=True)
        variance = (deviation**2).mean(-1, keepdims=True)
        return deviation * jax.lax.rsqrt(variance + 1e-5) * gamma + beta

    def loss_of(params, ids, t):
        (tokens, positions), blocks, last_norm, head = params
        x = tokens[ids] + positions
        for norm1, norm2, (*qkv, out, fc1, fc2) in blocks:
            h = norm(x, *norm1)
            q, k, v = ((h @ W + b).reshape(*ids.shape, heads, -1) for W, b in qkv)
            h = jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape)
            x = x + dense.jax_mlp([out], h, None)
            x = x + dense.jax_mlp([fc1, fc2], norm(x, *norm2), lambda h: jax.nn.gelu(h, False))
        return dense.jax_cross_entropy(dense.jax_mlp(head, norm(x, *last_norm), None), t)

    unit = np.ones(len(head), np.float32), np.zeros(len(head), np.float32)
    blocks = [(unit, unit, dense.with_biases(matrices)) for matrices in blocks]
    return (tables, blocks, unit, dense.with_biases([head])), loss_of
