"""The tuned attention kernels against their references."""

import numpy as np
import pytest

from dezero.kernels.attention import attention, attention_backward
from tests.kernels.compare import assert_tuned_matches, both_widths, needs_numba, randn

pytestmark = needs_numba


def compare(q, k, v, mask, causal, **options):
    assert_tuned_matches(attention, q, k, v, mask, causal, 0.3, **options)
    lead = np.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])
    gy = randn(q.dtype, *lead, q.shape[-2], v.shape[-1])
    assert_tuned_matches(attention_backward, gy, q, k, v, mask, causal, 0.3, **options)


@both_widths
@pytest.mark.parametrize("causal", [False, True])
def test_odd_sizes_and_masks(dtype, causal):
    sizes = [(6, 1, 1, 1), (64, 64, 32, 32), (53, 53, 7, 19), (25, 80, 70, 3), (77, 15, 5, 130)]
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


@both_widths
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 300])
def test_nan_and_infinity_spread_as_in_the_reference(dtype, value):
    for which in range(3):
        for position in (0, 30, 59):
            qkv = randn(dtype, 3, 2, 60, 8)
            qkv[which, 0, position, 3] = value
            compare(*qkv, None, True, may_decline=not np.isfinite(value), ulps=1e4)
