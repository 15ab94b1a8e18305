"""erf, GELU and SiLU: accuracy over the whole range, limits, and PyTorch."""

import math
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dezero.functions as F
from tests.helpers import gradient, var
from tests.peers import assert_matches_torch

tanh_gelu = partial(F.gelu, approximate="tanh")
RECTIFIERS = [F.gelu, tanh_gelu, F.silu]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erf_and_erfc_keep_their_relative_accuracy(dtype):
    x = np.concatenate([np.geomspace(1e-30, 1, 2000), np.linspace(0, 27, 8000)]).astype(dtype)
    x, info = np.concatenate([x, -x]), np.finfo(dtype)
    for f, exact, bound in [(F.erf, math.erf, 3), (F.erfc, math.erfc, 6 + x * x)]:
        want = np.array([exact(value) for value in x.tolist()])
        assert (abs(f(x).data - want) <= bound * info.eps * abs(want) + info.tiny).all()


def test_gelu_is_accurate_in_the_lower_tail():
    x = np.array([-5.0, -10.0, -30.0])
    assert_allclose(F.gelu(x).data, [v * math.erfc(-v / 2**0.5) / 2 for v in x], rtol=1e-12)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("f", [*RECTIFIERS, F.erf])
def test_limits(f, dtype):
    big = np.finfo(dtype).max
    x = var([-np.inf, -big, big, np.inf, np.nan], dtype)
    y, saturates = f(x), f is F.erf
    assert y.dtype == dtype
    assert_array_equal(y.data, [-1, -1, 1, 1, np.nan] if saturates else np.maximum(x.data, 0))
    for create_graph in (False, True):
        gx = gradient(y, x, create_graph)
        assert_array_equal(gx.data, [0, 0, not saturates, not saturates, np.nan])
    assert_array_equal(gradient(gx, x).data[:4], 0)


@pytest.mark.parametrize("f", [*RECTIFIERS, F.erf, F.erfc])
def test_integers_count_as_floats(f):
    for values, dtype in [([-128, -1, 0, 2], np.int8), ([0, 1, 200], np.uint8)]:
        x, real = var(values, dtype), var(values)
        assert_allclose(f(x).data, f(real).data)
        assert_allclose(gradient(f(x), x).data, gradient(f(real), real).data)


def test_an_unknown_approximation_is_refused():
    with pytest.raises(ValueError, match="approximate must be 'none' or 'tanh'"):
        F.gelu(1.0, "sigmoid")


def test_against_pytorch():
    torch = pytest.importorskip("torch")
    gelu, x = torch.nn.functional.gelu, np.linspace(-6, 6, 25)
    peers = [gelu, partial(gelu, approximate="tanh"), torch.nn.functional.silu, torch.erf]
    for f, peer in zip([*RECTIFIERS, F.erf], peers, strict=True):
        assert_matches_torch(f, peer, x)
