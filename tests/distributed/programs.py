"""What the ranks run: `mpiexec -n 2 python -m tests.distributed.programs FOLDER NAME...`.

Each program returns an array. With one rank it computes what several should.
"""

import copy
import pickle
import sys
from pathlib import Path

import numpy as np

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero import optimizers as O
from dezero.datasets import ArrayDataset
from dezero.distributed import DataParallel, ShardedLoader, parallel, rank, size
from dezero.models import MLP
from tests.training import runs

X, T = runs.blobs(21)


def train(model, optimizer, batch_size=10):
    """Batches of 10, 10 and 1: the last leaves a rank with nothing."""
    loader = ShardedLoader(ArrayDataset(X, T), batch_size)
    for _ in range(2):
        for x, t in loader:
            runs.step(model, optimizer, x, t)
    return runs.flat(model)


def lazy_layers(folder):
    model = MLP((4, 3))
    optimizer = DataParallel(O.Adam(0.1)).setup(model)
    twins = copy.deepcopy(optimizer).target, pickle.loads(pickle.dumps(model))
    weights = train(model, optimizer)
    assert all(type(p) is dezero.Parameter for m in (model, *twins) for p in m.params())
    return weights


def hooks_rates_and_uneven_batches(folder):
    model = MLP((4, 3))
    model(X)
    optimizer = DataParallel(O.MomentumSGD().setup(model)).set_schedule(O.CosineDecay(5))
    optimizer.lr = 0.5
    optimizer.add_hook(O.ClipGrad(0.1))
    return train(model, optimizer, batch_size=9)


def rank_0_looks_first(folder):
    model = MLP((4, 3))
    optimizer = DataParallel(O.SGD(0.5).setup(model))
    if rank() == 0:
        model(X)
    return train(model, optimizer)


def mixed_widths_in_many_buffers(folder):
    model = MLP((4, 4, 3))
    model.l1 = L.Linear(4, dtype=np.float64)
    usual, parallel.BUFFER_SIZE = parallel.BUFFER_SIZE, 10
    weights = train(model, DataParallel(O.SGD(0.5).setup(model)))
    parallel.BUFFER_SIZE = usual
    return weights


def unused_parameters(folder):
    """One lazy layer serves only the last rank's samples, and one serves none."""
    model = dezero.Layer()
    model.common, model.rare, model.idle = L.Linear(3), L.Linear(3), L.Linear(3, in_size=3)
    optimizer = DataParallel(O.AdamW(0.1).setup(model))
    own = np.array_split(np.arange(7), size())[rank()]
    for _ in range(3):
        model.cleargrads()
        loss = F.sum(model.common(X[own]) ** 2)
        if 6 in own:
            np.random.seed(9)
            loss += F.sum(model.rare(X[6:7]) ** 2)
        (loss / len(own)).backward()
        optimizer.update(samples=len(own))
    assert model.idle.W.grad is None
    return runs.flat(model)


def a_layer_added_later(folder):
    """The first step takes only rank 0's gradient, which is right as all have the same batch."""
    model = MLP((4,))
    optimizer = DataParallel(O.SGD(0.5).setup(model))
    model.layers.append(L.Linear(3, in_size=4))
    for _ in range(2):
        runs.step(model, optimizer, X, T)
    return runs.flat(model)


def fit(folder, **options):
    model, loader = MLP((4, 3)), dezero.DataLoader(ArrayDataset(X, T), 10)
    options |= {"metrics": F.accuracy, "patience": 9, "checkpoint": folder / f"fit{len(options)}"}
    history = dezero.fit(model, loader, epochs=3, validation=runs.blobs(11), **options)
    return np.concatenate([runs.flat(model), *history.values(), dezero.predict(model, X).ravel()])


def ignored_rows(folder):
    def loss(y, t):
        return F.softmax_cross_entropy(y, t, ignore_index=0, weight=np.float32([1, 1, 5]))

    model = MLP((4, 3))
    history = dezero.fit(model, (X, T), loss, validation=(X, T), batch_size=3, progress=False)
    return np.concatenate([runs.flat(model), *history.values()])


def compiled_fit(folder):
    return fit(folder, compile=True, progress=False)


def on_the_gpu(folder):
    model = MLP((4, 3))
    model.to_gpu()
    dezero.fit(model, (X, T), epochs=2, batch_size=10, checkpoint=folder / "gpu", progress=False)
    return runs.flat(model)


def saving_on_rank_0_alone(folder):
    model = MLP((4, 3))
    optimizer = DataParallel(O.SGD(0.5).setup(model))
    for _ in range(2):
        runs.step(model, optimizer, X, T)
        if rank() == 0:
            dezero.save_checkpoint(folder / "alone", model, optimizer)
    dezero.distributed.total(0)
    dezero.load_checkpoint(folder / "alone", twin := MLP((4, 3)))
    return runs.flat(twin)


def resuming(folder):
    """Dropout, batch norm and a seed per rank; interrupted in the middle of an epoch."""

    def run(path, batches=None):
        def loss(y, t):
            if optimizer.t == batches:
                raise KeyboardInterrupt
            return F.softmax_cross_entropy(y, t)

        model, optimizer, loader = runs.make(seed=rank())
        options = {"checkpoint": folder / path, "checkpoint_every": 2, "progress": False}
        history = dezero.fit(model, loader, loss, optimizer, 3, (X, T), **options)
        return np.concatenate([runs.flat(model), *history.values()])

    try:
        run("broken", batches=11)
    except KeyboardInterrupt:
        return run("broken") - run("whole")


def failing(folder):
    model = MLP((3,))
    optimizer = DataParallel(O.SGD().setup(model))
    runs.step(model, optimizer, X, T)
    if rank() == 1:
        raise ValueError("a fault of rank 1")
    runs.step(model, optimizer, X, T)


def leaving(folder):
    if rank() == 1:
        sys.exit()
    DataParallel(O.SGD().setup(MLP((3,))))


def compiling_the_update(folder):
    model = MLP((3,))
    optimizer = DataParallel(O.SGD().setup(model))
    step = dezero.compile(lambda x, t: runs.step(model, optimizer, x, t))
    for _ in range(3):
        step(X, T)


def different_data(folder):
    ShardedLoader(ArrayDataset(X[rank() :]), 4)


if __name__ == "__main__":
    for name in sys.argv[2:]:
        np.random.seed(rank())
        np.save(Path(sys.argv[1], f"{name}{rank()}"), globals()[name](Path(sys.argv[1])))
