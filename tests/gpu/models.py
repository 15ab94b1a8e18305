"""Small models that between them use every tuned kernel, each with a batch and a loss."""

import numpy as np

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero.models import GPT, MLP, Sequential
from tests.gpu.compare import to_gpu


def classify(model, x, t):
    y = model(x)
    return F.softmax_cross_entropy(y.reshape(t.size, -1), t)


def unroll(model, xs, ts):
    model.layers[0].reset_state()
    return sum(F.mean_squared_error(model(x), t) for x, t in zip(xs, ts, strict=True))


def oscillator(model, points):
    x = dezero.Variable(points)
    u = model(x)
    u.backward(create_graph=True)
    slope = x.grad
    x.cleargrad()
    slope.backward(create_graph=True)
    return F.mean((x.grad + u) ** 2)


def randn(*shape):
    return np.random.randn(*shape).astype(np.float32)


def cnn():
    return Sequential(
        *(L.Conv2d(4, 3, pad=1, nobias=True), L.BatchNorm(), F.relu, lambda x: F.pooling(x, 2, 2)),
        *(L.Conv2d(5, 2), F.silu, lambda x: F.average_pooling(x, 2, 1), F.flatten, L.Linear(3)),
    )


MODELS = {
    "mlp": lambda: (MLP((9, 3)), classify, (randn(7, 4), np.arange(7) % 3)),
    "cnn": lambda: (cnn(), classify, (randn(5, 2, 8, 9), np.arange(5) % 3)),
    "lstm": lambda: (Sequential(L.LSTM(6), L.Linear(2)), unroll, (randn(4, 3, 5), randn(4, 3, 2))),
    "pinn": lambda: (MLP((8, 8, 1), F.tanh), oscillator, (randn(11, 1),)),
    "gpt": lambda: (GPT(11, 6, 8, 2, 1), classify, tuple(np.random.randint(11, size=(2, 3, 6)))),
}


def make(name, gpu, optimizer=None):
    """A model, its optimizer, a training step and that step's arguments."""
    np.random.seed(0)
    model, loss_of, batch = MODELS[name]()
    optimizer = (optimizer or dezero.optimizers.MomentumSGD(0.05)).setup(model)
    if gpu:
        model.to_gpu()  # before the lazy layers have their weights
        batch = to_gpu(batch)

    def step(*batch):
        loss = loss_of(model, *batch)
        model.cleargrads()
        loss.backward()
        optimizer.update()
        return loss

    return model, optimizer, step, batch


def weights(model):
    return [param.data for param in model.params()]
