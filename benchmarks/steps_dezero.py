"""Each workload's training step in DeZero, as a user would write it."""

import numpy as np

import dezero
import dezero.functions as F
from dezero import optimizers
from dezero.models import MLP


def rosenbrock(start, lr):
    model = dezero.Layer()
    model.x0, model.x1 = x0, x1 = [dezero.Parameter(np.array(value)) for value in start]
    optimizer = optimizers.SGD(lr).setup(model)

    def step():
        loss = 100 * (x1 - x0**2) ** 2 + (1 - x0) ** 2
        model.cleargrads()
        loss.backward()
        optimizer.update()
        return float(loss)

    return step, [()]


def mlp(weights, batches, optimizer, lr):
    model = MLP([W.shape[1] for W in weights], activation=F.relu)
    for layer, W in zip(model.layers, weights, strict=True):
        layer.W.data = W
    optimizer = {"sgd": optimizers.SGD, "adam": optimizers.Adam}[optimizer](lr).setup(model)

    def step(x, t):
        loss = F.softmax_cross_entropy(model(x), t)
        model.cleargrads()
        loss.backward()
        optimizer.update()
        return float(loss)

    return step, batches
