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
            setattr(layer, name, variables[value])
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
        (lambda: L.MultiHeadAttention(10, 4), "10 features do not divide into 4 heads"),
        (lambda: L.MultiHeadAttention(6, 2)(x), r"\(\.\.\., length, 6\)"),
        (lambda: L.MultiHeadAttention(3, 1)(x[:, :3], np.tri(3, dtype=bool)), "passed as mask="),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
