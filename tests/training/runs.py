"""Small training runs that use every kind of state. As a program: `runs.py NAME FILE`."""

import random
import sys

import numpy as np

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero import optimizers as O
from dezero.datasets import ArrayDataset
from dezero.models import Sequential


def blobs(count=50):
    x = np.random.default_rng(count).normal(size=(count, 3)).astype(np.float32)
    return x, x.argmax(axis=1)


def jitter(x):
    return x + np.float32(0.1 * random.random())


def make(seed=0, optimizer=O.Adam, loader=dezero.DataLoader):
    np.random.seed(seed)
    random.seed(seed)
    model = Sequential(L.Linear(6, nobias=True), L.BatchNorm(), F.relu, F.dropout, L.Linear(3))
    optimizer = optimizer(lr=0.01).setup(model).set_schedule(O.WarmUp(5, O.CosineDecay(60)))
    optimizer.add_hook(O.ClipGrad(1))
    return model, optimizer, loader(ArrayDataset(*blobs(), transform=jitter), 8)


def step(model, optimizer, x, t, **more):
    model.cleargrads()
    F.softmax_cross_entropy(model(x, **more), t).backward()
    optimizer.update()


def flat(model):
    return np.concatenate([dezero.cuda.as_numpy(p).ravel() for p in model.params()])


def by_hand(path, epochs=6):
    model, optimizer, loader = make()
    try:
        start = dezero.load_checkpoint(path, model, optimizer, loader)["epoch"]
    except FileNotFoundError:
        start = 0
    for epoch in range(start, epochs):
        for x, t in loader:
            step(model, optimizer, x, t)
            dezero.save_checkpoint(path, model, optimizer, loader, epoch=epoch)
    return flat(model)


def with_fit(path, epochs=6, **options):
    model, optimizer, loader = make()
    options = {"checkpoint": path, "checkpoint_every": 1, "patience": 99} | options
    history = dezero.fit(
        model,
        loader,
        F.softmax_cross_entropy,
        optimizer,
        epochs,
        blobs(9),
        progress=False,
        **options,
    )
    return np.concatenate([flat(model), *history.values()])


if __name__ == "__main__":
    print(globals()[sys.argv[1]](sys.argv[2]).tobytes().hex())
