"""One time step of an LSTM, on x (N, I) and a state h and c (N, H).

`params` holds Wx (I, H), b (H,) and Wh (H, H) for the forget, input, output and update gates.
"""

import functools
from collections.abc import Sequence

import numpy as np

from dezero.cuda import Array
from dezero.kernels.activation import sigmoid, sigmoid_backward, tanh_backward
from dezero.kernels.dispatch import fused_kernel, primitive
from dezero.kernels.linear import linear, linear_backward_input, linear_backward_weight
from dezero.kernels.reduction import sum_to

# A cell is some twenty NumPy calls, so generated code pays for far smaller arrays than usual.
_cell_kernel = functools.partial(fused_kernel, least=1024)


def lstm_cell(zs: list[Array], c: Array) -> tuple[Array, ...]:
    """From the gates before their activations: the new h and c, the gates, and tanh of that c."""
    f, i, o, u = sigmoid(zs[0]), sigmoid(zs[1]), sigmoid(zs[2]), np.tanh(zs[3])
    c = f * c + i * u
    squashed = np.tanh(c)
    return o * squashed, c, f, i, o, u, squashed


@_cell_kernel
def lstm_cell_from_terms(c: Array, *terms: Array) -> tuple[Array, ...]:
    """`lstm_cell`, where each gate is the sum of three terms."""
    return lstm_cell([terms[k] + terms[k + 1] + terms[k + 2] for k in range(0, 12, 3)], c)


@_cell_kernel
def lstm_cell_backward(c: Array, gh: Array, gc: Array, *kept: Array) -> tuple[Array, Array]:
    """The gradients of the old c, and of the gates before their activations, side by side."""
    f, i, o, u, squashed = kept
    gc = gc + tanh_backward(gh * o, squashed)
    gzs = [
        sigmoid_backward(gc * c, f),
        sigmoid_backward(gc * u, i),
        sigmoid_backward(gh * squashed, o),
        tanh_backward(gc * i, u),
    ]
    return gc * f, np.concatenate(gzs, axis=1)


@primitive()
def lstm(x: Array, h: Array, c: Array, *params: Array) -> tuple[Array, ...]:
    """The new h and c, then the five arrays that the backward pass needs."""
    terms: list[Array] = []
    for Wx, b, Wh in zip(params[0::3], params[1::3], params[2::3], strict=True):
        terms += linear(x, Wx, None), b, linear(h, Wh, None)
    return tuple(lstm_cell_from_terms(c, *terms))


def by_gate(x: Array) -> list[Array]:
    """The four parts of an array that has the gates side by side."""
    size = x.shape[-1] // 4
    return [x[..., k * size : (k + 1) * size] for k in range(4)]


def through_gates(gz: Array, weights: Sequence[Array]) -> Array:
    """The gradient of x or of h, from that of the gates and its weights into each."""
    first, *others = map(linear_backward_input, by_gate(gz), weights)
    return sum(others, first)


def params_backward(gz: Array, x: Array, h: Array) -> list[Array]:
    """The gradients of `params`, from that of the gates. The rows may be those of many steps."""
    sums = linear_backward_weight(gz, x), sum_to(gz, gz.shape[1:]), linear_backward_weight(gz, h)
    return [part for gate in zip(*map(by_gate, sums), strict=True) for part in gate]
