"""A ReLU network with cross-entropy."""

from itertools import pairwise

import numpy as np

from benchmarks.workloads import dense


def make(sizes, batch):
    rng = np.random.default_rng(0)
    return dense.dense_weights(rng, sizes), [
        (dense.normal(rng, batch, sizes[0]), rng.integers(sizes[-1], size=batch))
        for _ in range(4 * dense.BATCHES)
    ]


def multiplications(sizes, batch):
    first, *rest = (batch * i * o for i, o in pairwise(sizes))
    return 2 * first + 3 * sum(rest)  # no gradient goes to the data


def in_dezero(weights):
    import dezero.functions as F

    model = dense.dezero_mlp(weights, F.relu)
    return model, lambda x, t: F.softmax_cross_entropy(model(x), t)


def in_torch(weights):
    from torch import nn

    model = dense.torch_mlp(weights, nn.ReLU)
    return model, lambda x, t: nn.functional.cross_entropy(model(x), t)


def in_jax(weights):
    import jax

    def loss_of(params, x, t):
        return dense.jax_cross_entropy(dense.jax_mlp(params, x, jax.nn.relu), t)

    return dense.with_biases(weights), loss_of
