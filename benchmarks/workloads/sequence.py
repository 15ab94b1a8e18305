"""An LSTM that reads whole sequences in one call, and a linear head that labels each step."""

import numpy as np

from benchmarks.workloads import dense

CLASSES = 10


def make(sizes, directions, steps, batch):
    """`sizes` has the number of features, then the hidden size once for each layer."""
    rng, (features, hidden), layers = np.random.default_rng(0), sizes[:2], len(sizes) - 1

    def direction(in_size):
        return [dense.normal(rng, n, 4 * hidden, fan_in=n) for n in (in_size, hidden)]

    sizes = [features] + [directions * hidden] * (layers - 1)
    stacks = [[direction(size) for size in sizes] for _ in range(directions)]
    return (stacks, dense.dense_weights(rng, (directions * hidden, CLASSES))), [
        (dense.normal(rng, batch, steps, features), rng.integers(CLASSES, size=(batch, steps)))
        for _ in range(dense.BATCHES)
    ]


def in_dezero(weights):
    import dezero
    import dezero.functions as F

    stacks, model = weights[0], dezero.Model()
    model.lstm = lstm = dezero.layers.LSTMSequence(
        len(stacks[0][0][1]), num_layers=len(stacks[0]), bidirectional=len(stacks) == 2
    )
    for layers, stack in zip((lstm.forwards, lstm.backwards), stacks, strict=False):
        for layer, (Wx, Wh) in zip(layers, stack, strict=True):
            layer.Wx.data, layer.Wh.data = Wx, Wh
    model.head = dense.dezero_mlp(weights[1], None)
    return model, lambda x, t: F.softmax_cross_entropy(model.head(lstm(x)[0]), t, axis=-1)


def in_torch(weights):
    import torch
    from torch import nn

    stacks, head = weights[0], dense.torch_mlp(weights[1], nn.Identity)
    sizes = *map(len, stacks[0][0]), len(stacks[0])
    lstm = nn.LSTM(*sizes, batch_first=True, bidirectional=len(stacks) == 2)
    for suffix, stack in zip(("", "_reverse"), stacks, strict=False):
        for depth, pair in enumerate(stack):
            for source, W in zip(("ih", "hh"), pair, strict=True):
                name = f"{source}_l{depth}{suffix}"
                getattr(lstm, f"weight_{name}").data = torch.tensor(W.T).contiguous()
                nn.init.zeros_(getattr(lstm, f"bias_{name}")).requires_grad_(source == "ih")

    def loss_of(x, t):
        return nn.functional.cross_entropy(head(lstm(x)[0]).flatten(0, 1), t.flatten())

    return nn.ModuleList([lstm, head]), loss_of
