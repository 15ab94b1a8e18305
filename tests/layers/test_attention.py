"""Attention as a function and in layers: masks, refusals, and PyTorch."""

import numpy as np
import pytest
from numpy.random import randn
from numpy.testing import assert_allclose, assert_array_equal

import dezero
import dezero.functions as F
import dezero.layers as L
from tests.helpers import gradient, var
from tests.peers import assert_matches_torch

attend = F.scaled_dot_product_attention


@pytest.fixture
def torch():
    """PyTorch with the attention that it can differentiate twice."""
    torch = pytest.importorskip("torch")
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        yield torch


def test_function_against_pytorch(torch):
    peer = torch.nn.functional.scaled_dot_product_attention
    qkv, mask = randn(3, 2, 3, 5, 4), randn(2, 1, 5, 5) > 0
    mask[0, 0, 2] = False
    assert_matches_torch(
        lambda *xs: attend(*xs, mask, scale=0.7),
        lambda *xs: peer(*xs, torch.tensor(mask), scale=0.7),
        *qkv,
    )
    assert_matches_torch(
        lambda *xs: attend(*xs, causal=True), lambda *xs: peer(*xs, is_causal=True), *qkv
    )
    assert_matches_torch(lambda q, k, v, b: attend(q, k, v, bias=b), peer, *qkv, randn(3, 5, 5))


def attention_weights(torch, layer, params, prefix=""):
    """The parameters of a MultiHeadAttention under PyTorch's names."""
    roles = [layer.query, layer.key, layer.value]
    return {
        f"{prefix}in_proj_weight": torch.cat([params[role.W].T for role in roles]),
        f"{prefix}in_proj_bias": torch.cat([params[role.b] for role in roles]),
        f"{prefix}out_proj.weight": params[layer.out.W].T,
        f"{prefix}out_proj.bias": params[layer.out.b],
    }


def compare_layers(layer, run, run_peer, *inputs, **options):
    """Compare derivatives toward the inputs and toward all parameters, which are made random."""
    params = list(layer.params())

    def ours(*xs):
        replace(layer, dict(zip(params, xs[len(inputs) :], strict=True)))
        try:
            return run(*xs[: len(inputs)])
        finally:
            replace(layer, dict(zip(xs[len(inputs) :], params, strict=True)))

    def theirs(*xs):
        return run_peer(dict(zip(params, xs[len(inputs) :], strict=True)), *xs[: len(inputs)])

    values = [(randn(*p.shape) / len(p) ** 0.5).astype(p.dtype) for p in params]
    assert_matches_torch(ours, theirs, *inputs, *values, **options)


def replace(layer, variables):
    for name, value in vars(layer).items():
        if isinstance(value, dezero.Variable):
            vars(layer)[name] = variables[value]
        elif isinstance(value, L.Layer):
            replace(value, variables)


@pytest.mark.parametrize("mask_shape", [(3, 5), (2, 1, 5), (2, 3, 5), (2, 2, 3, 5)])
def test_cross_attention_against_pytorch(torch, mask_shape):
    layer = L.MultiHeadAttention(6, 2, dtype=np.float64)
    peer, mask = torch.nn.MultiheadAttention(6, 2, batch_first=True), randn(*mask_shape) > 0
    mask[..., 0] = True
    per_head = np.broadcast_to(mask[:, None] if mask.ndim == 3 else mask, (2, 2, 3, 5))
    options = {"attn_mask": torch.tensor(~per_head.reshape(4, 3, 5))}

    def run_peer(params, *xs):
        weights = attention_weights(torch, layer, params)
        return torch.func.functional_call(peer, weights, xs, options)[0]

    inputs = randn(2, 3, 6), *randn(2, 2, 5, 6)
    compare_layers(layer, lambda *xs: layer(*xs, mask=mask), run_peer, *inputs)


@pytest.mark.parametrize(
    "shape, causal, dtype",
    [((2, 5, 8), False, float), ((5, 8), True, float), ((11, 63, 48), True, np.float32)],
    ids=["small", "unbatched", "large enough for the tuned kernels"],
)
def test_block_against_pytorch(torch, shape, causal, dtype):
    length, dim = shape[-2:]
    block = L.TransformerBlock(dim, 4, causal, dtype=dtype)
    peer = torch.nn.TransformerEncoderLayer(dim, 4, 4 * dim, 0, "gelu", 1e-5, True, True)
    mask = torch.tensor(~np.tri(length, dtype=bool)) if causal else None

    def run_peer(params, x):
        weights = attention_weights(torch, block.attention, params, "self_attn.")
        for i, fc, norm in [(1, block.fc1, block.norm1), (2, block.fc2, block.norm2)]:
            weights |= {f"linear{i}.weight": params[fc.W].T, f"linear{i}.bias": params[fc.b]}
            weights |= {f"norm{i}.weight": params[norm.gamma], f"norm{i}.bias": params[norm.beta]}
        return torch.func.functional_call(peer, weights, (x, mask))

    options = {} if dtype is float else {"second_order": False, "tolerance": 1e-4}
    compare_layers(block, block, run_peer, randn(*shape).astype(dtype), **options)


def test_grouped_queries_and_padding_against_pytorch(torch):
    peer = torch.nn.functional.scaled_dot_product_attention
    real = np.arange(3) < np.array([[3], [1], [2]])  # N, L and S are equal, on purpose
    mask = torch.tensor(real[:, None, None] & np.tri(3, dtype=bool))
    assert_matches_torch(
        lambda q, k, v, b: attend(q, k, v, causal=True, bias=b, padding_mask=real, grouped=True),
        lambda q, k, v, b: peer(q, k, v, b.where(mask, -np.inf), enable_gqa=True),
        randn(3, 6, 3, 4),
        *randn(2, 3, 2, 3, 4),
        randn(6, 3, 3),
    )


@pytest.mark.parametrize("shape", [(2, 5, 8), (3, 70, 96)], ids=["small", "tuned kernels"])
def test_a_rotary_layer_with_grouped_queries_against_pytorch(torch, shape):
    (count, length, dim), dtype = shape, float if shape[1] < 10 else np.float32
    layer = L.MultiHeadAttention(dim, 4, True, 0, True, dtype, kv_heads=2, rotary=F.rotary)
    angles = np.arange(length)[:, None] * 1e4 ** -(np.arange(dim // 8) / (dim // 8))

    def turned(x):
        z = torch.complex(*x.chunk(2, -1)) * torch.tensor(np.exp(1j * angles))
        return torch.cat([z.real, z.imag], -1).to(x.dtype)

    def run_peer(params, x):
        q, k, v = (
            (x @ params[role.W]).view(count, length, -1, dim // 4).transpose(1, 2)
            for role in (layer.query, layer.key, layer.value)
        )
        y = torch.nn.functional.scaled_dot_product_attention(
            turned(q), turned(k), v, is_causal=True, enable_gqa=True
        )
        return y.transpose(1, 2).flatten(2) @ params[layer.out.W]

    options = {} if dtype is float else {"second_order": False, "tolerance": 1e-4}
    compare_layers(layer, layer, run_peer, randn(*shape).astype(dtype), **options)


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("decoder", [False, True])
def test_post_norm_and_decoder_blocks_against_pytorch(torch, decoder, norm_first):
    options = {"norm_first": norm_first, "cross_attention": decoder}
    block = L.TransformerBlock(4, 2, decoder, dtype=float, **options)
    kind = torch.nn.TransformerDecoderLayer if decoder else torch.nn.TransformerEncoderLayer
    peer = kind(4, 2, 16, 0, "gelu", 1e-5, True, norm_first)
    real, seen = np.arange(3) < np.array([[3], [1], [2]]), np.arange(5) < np.array([[2], [5], [4]])

    def run(x, *memory):
        extra = {"memory": memory[0], "memory_padding_mask": seen} if memory else {}
        return block(x, padding_mask=real, **extra)

    def run_peer(params, *xs):
        weights = attention_weights(torch, block.attention, params, "self_attn.")
        norms, masks = [block.norm1, block.norm2], {"src_key_padding_mask": ~real}
        if decoder:
            weights |= attention_weights(torch, block.cross_attention, params, "multihead_attn.")
            norms.insert(1, block.cross_norm)
            masks = {"tgt_key_padding_mask": ~real, "memory_key_padding_mask": ~seen}
            masks["tgt_mask"] = ~np.tri(3, dtype=bool)
        for i, fc in enumerate([block.fc1, block.fc2], 1):
            weights |= {f"linear{i}.weight": params[fc.W].T, f"linear{i}.bias": params[fc.b]}
        for i, norm in enumerate(norms, 1):
            weights |= {f"norm{i}.weight": params[norm.gamma], f"norm{i}.bias": params[norm.beta]}
        masks = {name: torch.tensor(mask) for name, mask in masks.items()}
        return torch.func.functional_call(peer, weights, xs, masks)

    compare_layers(block, run, run_peer, randn(3, 3, 4), *[randn(3, 5, 4)] * decoder)


def test_rotary_positions_count_on_from_the_cache():
    block = L.TransformerBlock(8, 2, True, dtype=float, kv_heads=1, rotary=F.rotary)
    x, cache = randn(2, 5, 8), L.KeyValueCache()
    parts = [block(part, cache=cache).data for part in np.split(x, [3, 4], axis=1)]
    assert_allclose(np.hstack(parts), block(x).data)
    assert_allclose(block(x, positions=np.arange(100, 105)).data, block(x).data)


def test_a_query_that_sees_nothing_gives_zeros_at_every_order():
    mask, bias = np.array([[1, 1], [0, 0]]), np.array([[0, 0], [-np.inf, -np.inf]])
    for options in ({"mask": mask}, {"bias": bias}):
        q = var(randn(2, 3))
        y = attend(q, randn(2, 3), randn(2, 3), **options)
        for _ in range(4):
            assert np.isfinite(y.data).all() and y.data[0].all() and not y.data[1].any()
            y = gradient(np.exp(y), q, create_graph=True)


def test_padding_changes_nothing():
    block, x = L.TransformerBlock(8, 2, dtype=float), randn(2, 5, 8)
    real = np.arange(5) < np.array([[5], [3]])
    assert_allclose(block(x, real[:, None, :]).data[1, :3], block(x[1, :3]).data)


def test_a_mask_may_be_refilled_before_backward():
    q, k, v, mask = var(randn(3, 2)), randn(3, 2), randn(3, 2), np.tri(3, dtype=bool)
    y, expected = attend(q, k, v, mask), gradient(attend(q, k, v, causal=True), q)
    mask[:] = True
    assert_allclose(gradient(y, q).data, expected.data)


def test_half_precision_scores_do_not_overflow():
    x = var(np.full((3, 4), 300), np.float16)
    y = attend(x, x, x)
    assert y.dtype == gradient(y, x).dtype == np.float16
    assert_allclose(y.data, 300, rtol=1e-3)


def test_dropout_is_off_by_default_and_in_test_mode():
    x, plain, dropping = randn(2, 5, 8), *(L.TransformerBlock(8, 2, True, p) for p in (0, 0.5))
    dropping.load_state_dict(plain.state_dict())
    assert not np.allclose(dropping(x).data, plain(x).data)
    expected = plain(x).data
    with dezero.test_mode():
        assert_array_equal(dropping(x).data, expected)


def test_a_refused_call_leaves_the_cache_alone():
    layer, cache = L.MultiHeadAttention(4, 2, causal=True), L.KeyValueCache()
    layer(randn(2, 3, 4), cache=cache)
    with pytest.raises(ValueError, match="does not broadcast"):
        layer(randn(2, 1, 4), mask=np.ones((1, 9), bool), cache=cache)
    with pytest.raises(ValueError, match="a new cache for each batch"):
        layer(randn(5, 1, 4), cache=cache)
    assert len(cache) == 3


def test_bad_input_is_refused():
    x = randn(3, 4)
    with pytest.raises(TypeError, match="mask must be boolean"):
        attend(x, x, x, np.tri(3))
    with pytest.raises(TypeError, match="pass booleans as mask="):
        attend(x, x, x, bias=np.tri(3, dtype=bool))
    for call, message in [
        (lambda: attend(x, x.T, x), "must have shapes"),
        (lambda: attend(randn(2, 3, 4), randn(5, 3, 4), x), "leading axes"),
        (lambda: attend(randn(2, 3, 4), x, x, padding_mask=np.ones((3, 3), int)), r"\(2, 3\)"),
        (lambda: attend(randn(3, 3, 4), *randn(2, 2, 3, 4), grouped=True), "divide the heads"),
        (lambda: L.MultiHeadAttention(4, 2)(x, padding_mask=np.ones((3, 3), int)), "each position"),
        (lambda: L.MultiHeadAttention(6, 3, kv_heads=2), "kv_heads=2 must divide"),
        (lambda: L.TransformerBlock(4, 2)(x, memory=x), "go together"),
        (lambda: F.rotary(x.T), "an even D"),
        (lambda: L.MultiHeadAttention(10, 4), "10 features do not divide into 4 heads"),
        (lambda: L.MultiHeadAttention(6, 2)(x), r"\(\.\.\., length, 6\)"),
        (lambda: L.MultiHeadAttention(3, 1)(x[:, :3], np.tri(3, dtype=bool)), "passed as mask="),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
