"""A tanh network u(x) whose loss is the mean of (u'' + u)², through two recorded passes."""

import numpy as np

from benchmarks.workloads import dense


def make(sizes, points):
    rng = np.random.default_rng(0)
    weights = dense.dense_weights(rng, sizes)
    return weights, [(dense.normal(rng, points, 1),) for _ in range(dense.BATCHES)]


def in_dezero(weights):
    import dezero
    import dezero.functions as F

    model = dense.dezero_mlp(weights, F.tanh)

    def loss_of(points):
        x = dezero.Variable(points)
        u = model(x)
        u.backward(create_graph=True)
        du = x.grad
        x.cleargrad()
        du.backward(create_graph=True)
        return F.mean((x.grad + u) ** 2)

    return model, loss_of


def in_torch(weights):
    import torch

    model = dense.torch_mlp(weights, torch.nn.Tanh)

    def loss_of(points):
        x = points.detach().requires_grad_()
        u = model(x)
        (du,) = torch.autograd.grad(u.sum(), x, create_graph=True)
        (ddu,) = torch.autograd.grad(du.sum(), x, create_graph=True)
        return ((ddu + u) ** 2).mean()

    return model, loss_of


def in_jax(weights):
    import jax

    def loss_of(params, x):
        def u(x):
            return dense.jax_mlp(params, x, jax.numpy.tanh)

        du = jax.grad(lambda x: u(x).sum())
        return ((jax.grad(lambda x: du(x).sum())(x) + u(x)) ** 2).mean()

    return dense.with_biases(weights), loss_of
