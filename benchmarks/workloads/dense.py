"""Stacks of fully connected layers in each framework. Weights are (in, out); biases start at 0."""

from itertools import pairwise

import numpy as np

BATCHES = 16  # with random labels, enough that the loss does not vanish while it is timed


def normal(rng, *shape, fan_in=1):
    return rng.standard_normal(shape, np.float32) / np.float32(fan_in**0.5)


def dense_weights(rng, sizes):
    return [normal(rng, i, o, fan_in=i) for i, o in pairwise(sizes)]


def dezero_mlp(weights, activation):
    from dezero.models import MLP

    model = MLP([W.shape[1] for W in weights], activation)
    for layer, W in zip(model.layers, weights, strict=True):
        layer.W.data = W
    return model


def torch_mlp(weights, activation):
    import torch

    layers = []
    for W in weights:
        linear = torch.nn.Linear(*W.shape)
        linear.weight.data = torch.tensor(W.T).contiguous()
        torch.nn.init.zeros_(linear.bias)
        layers += [linear, activation()]
    return torch.nn.Sequential(*layers[:-1])


def with_biases(weights):
    return [(W, np.zeros(W.shape[-1], np.float32)) for W in weights]


def jax_mlp(params, x, activation):
    for W, b in params[:-1]:
        x = activation(x @ W + b)
    return x @ params[-1][0] + params[-1][1]


def jax_cross_entropy(logits, t):
    import jax

    return -jax.numpy.take_along_axis(jax.nn.log_softmax(logits), t[..., None], axis=-1).mean()
