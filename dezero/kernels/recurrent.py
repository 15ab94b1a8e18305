"""One time step of an LSTM. Gates are stacked as (4, N, H): forget, input, output, update."""

import numpy as np

from dezero.cuda import Array
from dezero.kernels.activation import sigmoid
from dezero.kernels.dispatch import kernel
from dezero.kernels.linear import linear_backward_input, linear_backward_weight


@kernel
def gates(x: Array, h: Array, *params: Array) -> Array:
    """x (N, I) @ Wx + b + h (N, H) @ Wh for each triple `Wx, b, Wh` in `params`, stacked."""
    triples = zip(params[0::3], params[1::3], params[2::3], strict=True)
    return np.stack([x @ Wx + b + h @ Wh for Wx, b, Wh in triples])


@kernel
def gates_backward_input(gz: Array, *weights: Array) -> Array:
    """The gradient of x or of h, from that of the gates and its weights into each."""
    terms = [linear_backward_input(gz[k], W) for k, W in enumerate(weights)]
    return sum(terms[1:], terms[0])


@kernel
def gates_backward_params(gz: Array, x: Array, h: Array) -> tuple[list[Array], ...]:
    """The gradients of each gate's Wx, of each b and of each Wh."""
    each = [gz[k] for k in range(len(gz))]
    gWx, gWh = ([linear_backward_weight(g, source) for g in each] for source in (x, h))
    return gWx, [g.sum(axis=0) for g in each], gWh


@kernel
def lstm_cell(z: Array, c: Array) -> tuple[Array, Array, Array, Array]:
    """The new h and c and, for the backward pass, the activated gates and tanh of the new c."""
    f, i, o, u = sigmoid(z[0]), sigmoid(z[1]), sigmoid(z[2]), np.tanh(z[3])
    c = f * c + i * u
    squashed = np.tanh(c)
    return o * squashed, c, np.stack([f, i, o, u]), squashed


@kernel
def lstm_cell_backward(
    gh: Array, gc: Array, activated: Array, squashed: Array, c: Array
) -> tuple[Array, Array]:
    """The gradients of `z` and of the old `c`, from those of the new h and c."""
    f, i, o, u = activated[0], activated[1], activated[2], activated[3]
    gc = gc + gh * o * (1 - squashed * squashed)
    gz = [
        gc * c * f * (1 - f),
        gc * u * i * (1 - i),
        gh * squashed * o * (1 - o),
        gc * i * (1 - u * u),
    ]
    return np.stack(gz), gc * f
