"""The error function, GELU, SiLU and attention."""

import math
from functools import partial

import numpy as np

import dezero.functions as F
from tests.cases.case import Case, elementwise, normal

erf = np.vectorize(math.erf, otypes=[float])


def tanh_gelu(x):
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def attention(q, k, v, mask=True, bias=0, keep=1):
    e = np.exp(q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1]) + bias) * mask
    return e / np.maximum(e.sum(-1, keepdims=True), 1e-300) * keep @ v


def rotary(x, positions):
    """For four features, as a product of complex numbers."""
    z = (x[..., :2] + 1j * x[..., 2:]) * np.exp(1j * positions[..., None] * [1, 0.01])
    return np.concatenate([z.real, z.imag], axis=-1)


attend = F.scaled_dot_product_attention
QKV = normal(2, 3, 4), normal(2, 5, 4), normal(2, 5, 2)
MASK = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [0, 1, 1, 0, 1]], bool)

CASES = [
    *elementwise("erf", F.erf, normal, reference=erf),
    *elementwise("erfc", F.erfc, normal, reference=lambda x: 1 - erf(x)),
    *elementwise("gelu", F.gelu, normal, reference=lambda x: x * (1 + erf(x / 2**0.5)) / 2),
    *elementwise("gelu tanh", partial(F.gelu, approximate="tanh"), normal, reference=tanh_gelu),
    *elementwise("silu", F.silu, normal, reference=lambda x: x / (1 + np.exp(-x))),
    Case("attention", attend, *QKV, reference=attention),
    Case("attention masked", attend, *QKV, MASK, reference=attention),
    Case(
        "attention causal, shared keys",
        partial(attend, causal=True),
        QKV[0],
        normal(5, 4),
        normal(1, 5, 2),
        reference=partial(attention, mask=np.tri(3, 5, 2)),
    ),
    Case(
        "attention with leading axes from the mask and values",
        attend,
        normal(3, 4),
        normal(5, 4),
        QKV[2],
        np.stack([MASK, ~MASK]),
        reference=attention,
    ),
    Case(
        "attention with grouped queries and padding",
        lambda q, k, v, real: attend(q, k, v, padding_mask=real, grouped=True),
        normal(2, 4, 3, 2),
        normal(2, 2, 5, 2),
        normal(2, 2, 5, 2),
        MASK[::2],
        reference=lambda q, k, v, real: attention(
            q, k.repeat(2, 1), v.repeat(2, 1), real[:, None, None]
        ),
    ),
    Case("rotary", F.rotary, normal(2, 3, 4), reference=lambda x: rotary(x, np.arange(3))),
    Case(
        "rotary with each sample's positions",
        F.rotary,
        normal(2, 2, 3, 4),
        np.array([[0, 0, 1], [5, 6, 7]]),
        reference=lambda x, positions: rotary(x, positions[:, None]),
    ),
    Case("attention no keys", attend, QKV[0], normal(0, 4), normal(0, 2), reference=attention),
    Case(
        "attention with bias and dropout",
        lambda q, k, v, mask, bias: attend(q, k, v, mask, bias=bias, dropout_ratio=0.25),
        *QKV,
        MASK,
        normal(3, 5),
        reference=lambda *xs: attention(*xs, keep=(np.random.rand(2, 3, 5) > 0.25) / 0.75),
    ),
]
