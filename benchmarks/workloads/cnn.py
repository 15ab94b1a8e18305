"""Two of (3×3 convolution with padding, ReLU, 2×2 max pool), a hidden layer and ten classes."""

from itertools import pairwise

import numpy as np

from benchmarks.workloads import dense


def make(image, channels, hidden, batch):
    rng = np.random.default_rng(0)
    pairs = pairwise((image[0], *channels))
    filters = [dense.normal(rng, o, i, 3, 3, fan_in=9 * i) for i, o in pairs]
    features = channels[-1] * (image[1] // 4) * (image[2] // 4)
    return (filters, dense.dense_weights(rng, (features, hidden, 10))), [
        (dense.normal(rng, batch, *image), rng.integers(10, size=batch))
        for _ in range(dense.BATCHES)
    ]


def multiplications(image, channels, hidden, batch):
    pixels = image[1] * image[2]
    first, second = 9 * pixels * image[0] * channels[0], 9 * pixels // 4 * channels[0] * channels[1]
    return batch * (2 * first + 3 * (second + (pixels // 16 * channels[1] + 10) * hidden))


def in_dezero(weights):
    import dezero.functions as F
    import dezero.layers as L
    from dezero.models import Sequential

    layers = []
    for W in weights[0]:
        conv = L.Conv2d(len(W), 3, pad=1)
        conv.W.data = W
        layers += [conv, F.relu, lambda x: F.pooling(x, 2, 2)]
    model = Sequential(*layers, F.flatten, dense.dezero_mlp(weights[1], F.relu))
    return model, lambda x, t: F.softmax_cross_entropy(model(x), t)


def in_torch(weights):
    import torch
    from torch import nn

    layers = []
    for W in weights[0]:
        conv = nn.Conv2d(W.shape[1], len(W), 3, padding=1)
        conv.weight.data = torch.tensor(W)
        nn.init.zeros_(conv.bias)
        layers += [conv, nn.ReLU(), nn.MaxPool2d(2)]
    model = nn.Sequential(*layers, nn.Flatten(), dense.torch_mlp(weights[1], nn.ReLU))
    return model, lambda x, t: nn.functional.cross_entropy(model(x), t)


def in_jax(weights):
    import jax
    from jax import lax

    def loss_of(params, x, t):
        x = x.transpose(0, 2, 3, 1)  # channels last, which XLA prefers on a CPU
        for W, b in params[0]:
            layout = ("NHWC", "HWIO", "NHWC")
            x = lax.conv_general_dilated(x, W, (1, 1), "SAME", dimension_numbers=layout)
            window = (1, 2, 2, 1)
            x = lax.reduce_window(jax.nn.relu(x + b), -np.inf, lax.max, window, window, "VALID")
        x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
        return dense.jax_cross_entropy(dense.jax_mlp(params[1], x, jax.nn.relu), t)

    filters = [W.transpose(2, 3, 1, 0) for W in weights[0]]
    return (dense.with_biases(filters), dense.with_biases(weights[1])), loss_of
