"""Compares a kernel's tuned CPU version with its reference."""

import numpy as np
import pytest

from dezero.dtypes import finfo
from dezero.kernels.dispatch import load_tuned, tuned_version

needs_native = pytest.mark.skipif(not load_tuned("cpu"), reason="needs the extra 'fast'")
both_widths = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def randn(dtype, *shape):
    return np.random.randn(*shape).astype(dtype)


def assert_tuned_matches(kernel, *args, may_decline=False, ulps=200):
    """The same shapes, types and values, to `ulps` of the largest. Returns the tuned result."""
    with np.errstate(all="ignore"):
        got, want = tuned_version(kernel, "cpu")(*args), kernel.reference(*args)
    if got is NotImplemented:
        assert may_decline
        return None
    for a, b in zip(got, want, strict=True) if isinstance(want, tuple) else [(got, want)]:
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        info, largest = finfo(b.dtype), float(abs(b[np.isfinite(b)]).max(initial=0))
        tolerance = max(ulps * float(info.eps) * largest, 1e-32)
        np.testing.assert_allclose(a.astype(float), b.astype(float), 0, tolerance)
    return got
