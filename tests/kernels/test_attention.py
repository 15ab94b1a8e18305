"""The tuned attention kernels against their references."""

import numpy as np
import pytest

import dezero
import dezero.functions as F
from dezero.kernels.attention import attention, attention_backward
from tests.kernels.compare import assert_tuned_matches, both_widths, needs_native, randn

pytestmark = needs_native


def compare(q, k, v, mask, causal, **options):
    assert_tuned_matches(attention, q, k, v, mask, causal, 0.3, **options)
    lead = np.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])
    gy = randn(q.dtype, *lead, q.shape[-2], v.shape[-1])
    assert_tuned_matches(attention_backward, gy, q, k, v, mask, causal, 0.3, **options)


@both_widths
@pytest.mark.parametrize("causal", [False, True])
def test_odd_sizes_and_masks(dtype, causal):
    sizes = [(6, 1, 1, 1), (64, 64, 32, 32), (53, 53, 7, 19), (25, 80, 70, 3), (77, 15, 5, 130)]
    sizes += [(1, 300, 64, 64), (3, 9, 5, 20), (5, 140, 16, 8)]
    for L, S, D, E in sizes:
        q, k, v = randn(dtype, 3, 2, L, D), randn(dtype, 3, 2, S, D), randn(dtype, 3, 2, S, E)
        compare(q, k, v, None, causal)
        for shape in [(L, S), (3, 1, 1, S), (2, L, 1), (3, 2, L, S), ()]:
            compare(q, k, v, np.asarray(np.random.random(shape) < 0.6), causal)


@both_widths
def test_strides_and_broadcasting(dtype):
    q, k, v = randn(dtype, 3, 3, 29, 4, 18).swapaxes(2, 3)
    compare(q, k, v, None, True)
    compare(q[..., ::2], k[:, :1, ::-1, 9:], v[0], None, True)
    compare(q[0, 0], k[0, 0], v[0], None, False)
    compare(q[0, 0], k[0, 0], v[0, 0], None, True)


@pytest.mark.parametrize("queries", [1, 40])
def test_heads_that_share_their_keys(queries):
    q, (k, v) = randn("f4", 2, 3, 5, queries, 16), randn("f4", 2, 2, 3, 1, 70, 16)
    for shape in [(70,), (queries, 70), (5, 1, 70), (2, 1, 1, queries, 70)]:
        compare(q, k, v, np.random.random(shape) < 0.6, True)


def test_more_threads_than_heads(threads):
    threads(16)
    compare(*randn("f4", 3, 2, 300, 32), None, True)
    compare(*randn("f4", 3, 200, 24), None, False)


def test_half_precision_is_computed_in_float32():
    q, k, v = randn("f2", 3, 2, 50, 16)
    y = attention.tuned["cpu"](q, k, v, None, True, 0.3)
    np.testing.assert_allclose(
        y, attention.reference(q, k, v, None, True, 0.3), atol=2e-3, strict=True
    )


def with_gradients(q, k, v, **options):
    inputs = [dezero.Variable(x) for x in (q, k, v)]
    y = F.scaled_dot_product_attention(*inputs, **options)
    y.backward()
    return [y.data, *[x.grad.data for x in inputs]]


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("length", [3, 300])
@pytest.mark.parametrize("bias", [None, 0.5])
def test_padding_has_no_effect_whatever_it_holds(value, length, bias):
    qkv, real = randn("f4", 3, 2, length, 32), np.arange(length) != 1
    options = {"mask": real & real[:, None], "bias": bias}
    expected = with_gradients(*qkv, **options)
    qkv[:, :, 1] = value
    for got, want in zip(with_gradients(*qkv, **options), expected, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize("length", [3, 300])
@pytest.mark.parametrize("bias", [None, 0.5])
@pytest.mark.parametrize("which", [1, 2])
def test_nan_reaches_only_the_queries_that_see_it(length, bias, which):
    qkv = randn("f4", 3, 2, length, 32)
    expected = with_gradients(*qkv, causal=True, bias=bias)
    qkv[which, :, -1, 0] = np.nan
    results = with_gradients(*qkv, causal=True, bias=bias)
    assert np.isnan(results[0][:, -1, 0]).all()
    for got, want in zip(results[:2], expected, strict=False):  # y and gq
        np.testing.assert_allclose(got[:, :-1], want[:, :-1], atol=1e-5)


def test_nan_behind_a_mask_in_a_compiled_function():
    attend = dezero.compile(F.scaled_dot_product_attention)
    q, k, mask = np.zeros((1, 1)), np.zeros((2, 1)), np.array([True, False])
    for hidden in (1, 2, 3, np.nan):
        assert attend(q, k, np.array([[5.0], [hidden]]), mask).data == 5


@both_widths
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 300])
def test_nan_and_infinity_spread_as_in_the_reference(dtype, value):
    for which in range(3):
        for position in (0, 30, 59):
            qkv = randn(dtype, 3, 2, 60, 8)
            qkv[which, 0, position, 3] = value
            compare(*qkv, None, True, may_decline=not np.isfinite(value), ulps=1e4)
