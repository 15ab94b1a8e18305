"""Rosenbrock's function on two 0-d float64 parameters."""

import numpy as np


def make(start=(0.0, 2.0)):
    return [np.array(value) for value in start], [()]


def rosenbrock(x0, x1):
    return 100 * (x1 - x0**2) ** 2 + (1 - x0) ** 2


def in_dezero(weights):
    import dezero

    model = dezero.Layer()
    model.x0, model.x1 = x0, x1 = [dezero.Parameter(value) for value in weights]
    return model, lambda: rosenbrock(x0, x1)


def in_torch(weights):
    import torch

    model = torch.nn.Module()
    model.x0, model.x1 = x0, x1 = [torch.nn.Parameter(torch.tensor(value)) for value in weights]
    return model, lambda: rosenbrock(x0, x1)


def in_jax(weights):
    import jax

    jax.config.update("jax_enable_x64", True)
    return weights, lambda x: rosenbrock(*x)
