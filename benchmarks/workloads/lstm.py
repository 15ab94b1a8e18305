"""An LSTM and a linear head, called once per time step, with the squared error of each step."""

import numpy as np

from benchmarks.workloads import dense

GATES = "ifuo"  # PyTorch's order


def make(features, hidden, steps, batch):
    rng = np.random.default_rng(0)
    Wx, Wh = (dense.normal(rng, size, 4 * hidden, fan_in=size) for size in (features, hidden))
    return (Wx, Wh, dense.dense_weights(rng, (hidden, 1))), [
        (dense.normal(rng, steps, batch, features), dense.normal(rng, steps, batch, 1))
        for _ in range(dense.BATCHES)
    ]


def in_dezero(weights):
    import dezero
    import dezero.functions as F

    model = dezero.Model()
    model.lstm = lstm = dezero.layers.LSTM(len(weights[1]))
    model.head = head = dense.dezero_mlp(weights[2], None).l0
    for source, W in zip("xh", weights, strict=False):
        for gate, part in zip(GATES, np.split(W, 4, axis=1), strict=True):
            getattr(lstm, f"{source}2{gate}").W.data = part.copy()

    def loss_of(xs, ts):
        lstm.reset_state()
        loss = 0
        for x, t in zip(xs, ts, strict=True):
            loss += F.mean_squared_error(head(lstm(x)), t)
        return loss

    return model, loss_of


def in_torch(weights):
    import torch
    from torch import nn

    Wx, Wh, head = weights
    cell, head = nn.LSTMCell(len(Wx), len(Wh)), dense.torch_mlp(head, nn.Identity)[0]
    cell.weight_ih.data, cell.weight_hh.data = (torch.tensor(W.T).contiguous() for W in (Wx, Wh))
    nn.init.zeros_(cell.bias_ih)
    nn.init.zeros_(cell.bias_hh).requires_grad_(False)  # the others have one bias

    def loss_of(xs, ts):
        state, loss = None, 0
        for x, t in zip(xs, ts, strict=True):
            state = cell(x, state)
            loss = loss + nn.functional.mse_loss(head(state[0]), t)
        return loss

    return nn.ModuleList([cell, head]), loss_of


def in_jax(weights):
    import jax
    import jax.numpy as jnp
    from jax.nn import sigmoid

    def loss_of(params, xs, ts):
        ((Wx, b),), Wh, head = params

        def advance(state, pair):
            (h, c), (x, t) = state, pair
            i, f, u, o = jnp.split(x @ Wx + h @ Wh + b, 4, axis=1)
            c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(u)
            h = sigmoid(o) * jnp.tanh(c)
            return (h, c), ((dense.jax_mlp(head, h, None) - t) ** 2).mean()

        zeros = jnp.zeros((xs.shape[1], len(Wh)))
        return jax.lax.scan(advance, (zeros, zeros), (xs, ts))[1].sum()

    Wx, Wh, head = weights
    return (dense.with_biases([Wx]), Wh, dense.with_biases(head)), loss_of
