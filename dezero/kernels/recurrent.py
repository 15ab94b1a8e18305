"""One time step of an LSTM, on x (N, I) and a state h and c (N, H).

`params` holds Wx (I, H), b (H,) and Wh (H, H) for the forget, input, output and update gates.
"""

import numpy as np

from dezero.cuda import Array
from dezero.kernels.activation import sigmoid
from dezero.kernels.dispatch import primitive
from dezero.kernels.linear import linear, linear_backward_input, linear_backward_weight
from dezero.kernels.reduction import sum_to


def _work(x: Array, h: Array, *rest: Array) -> int:
    return h.size * (x.shape[1] + h.shape[1]) // 2


def lstm_cell(zs: list[Array], c: Array) -> tuple[Array, ...]:
    """From the gates before their activations: the new h and c, the gates, and tanh of that c."""
    f, i, o, u = sigmoid(zs[0]), sigmoid(zs[1]), sigmoid(zs[2]), np.tanh(zs[3])
    c = f * c + i * u
    squashed = np.tanh(c)
    return o * squashed, c, f, i, o, u, squashed


@primitive(_work)
def lstm(x: Array, h: Array, c: Array, *params: Array) -> tuple[Array, ...]:
    """The new h and c, then the five arrays that the backward pass needs."""
    triples = zip(params[0::3], params[1::3], params[2::3], strict=True)
    return lstm_cell([linear(x, Wx, b) + linear(h, Wh, None) for Wx, b, Wh in triples], c)


@primitive(_work)
def lstm_backward(
    x: Array, h: Array, c: Array, gh: Array, gc: Array, *rest: Array
) -> tuple[Array, ...]:
    """The gradients of the four gates before their activations, of h, of c, and of `params`.

    `gh` and `gc` are those of the new state. `rest` is the five arrays from `lstm`, then each Wh.
    """
    f, i, o, u, squashed, *weights = rest
    gc = gc + gh * o * (1 - squashed * squashed)
    gzs = [
        gc * c * f * (1 - f),
        gc * u * i * (1 - i),
        gh * squashed * o * (1 - o),
        gc * i * (1 - u * u),
    ]
    gparams: list[Array] = []
    for gz in gzs:
        gb = sum_to(gz, gz.shape[1:])
        gparams += linear_backward_weight(gz, x), gb, linear_backward_weight(gz, h)
    return *gzs, through_gates(gzs, weights), gc * f, *gparams


def through_gates(gzs: list[Array], weights: list[Array]) -> Array:
    """The gradient of x or of h, from those of the gates and its weights into each."""
    first, *others = map(linear_backward_input, gzs, weights)
    return sum(others, first)
