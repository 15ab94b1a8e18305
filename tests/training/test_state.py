"""What a failed step leaves behind, and what a resumed run remembers."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero import optimizers as O
from dezero.datasets import ArrayDataset
from dezero.models import Sequential
from tests.helpers import holder, param
from tests.training import runs

X, T = runs.blobs(16)
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Net(dezero.Model):
    def __init__(self):
        self.first, self.norm, self.drop = L.Linear(4), L.BatchNorm(), L.Dropout(0.1)
        self.cell, self.last, self.calls = L.LSTM(3), L.Linear(3), 0

    def forward(self, x):
        self.calls += 1
        if self.cell.h is not None:
            self.cell.h.unchain()
            self.cell.c.unchain()
        return self.last(self.cell(self.drop(self.norm(self.first(x)))))


def make():
    dezero.seed(0)
    model = Net()
    return model, O.Adam(0.1).setup(model), dezero.DataLoader(ArrayDataset(X, T), 8, False)


def fit(model, optimizer, loader, loss=F.softmax_cross_entropy, **options):
    return dezero.fit(model, loader, loss, optimizer, progress=False, **options)


def everything(model, optimizer, loader):
    moments = [np.copy(x) for state in optimizer.state.values() for x in state.values()]
    return runs.flat(model), model.cell.c.data, moments, optimizer.t, loader.iteration


def interrupt(y, t):
    raise KeyboardInterrupt


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("loss", "error", "message"),
    [
        (lambda y, t: y.sum() * np.nan, FloatingPointError, "loss of batch 1 is nan"),
        (lambda y, t: F.sqrt(y.sum() * 0), FloatingPointError, "batch 1 gives first/W a NaN"),
        (lambda y, t: F.softmax_cross_entropy(y, t + 9), ValueError, "labels"),
        (interrupt, KeyboardInterrupt, None),
    ],
)
def test_a_step_that_fails_changes_nothing(loss, error, message):
    run = make()
    fit(*run)
    before = everything(*run)
    with pytest.raises(error, match=message):
        fit(*run, loss)
    assert_equal(everything(*run), before)
    assert not run[1].hooks


@pytest.mark.parametrize("good", [0, 6])
@pytest.mark.parametrize("compile", [False, True])
def test_a_nan_batch_leaves_batch_norm_whole(good, compile):
    model, x = Sequential(L.BatchNorm(), L.Linear(3)), X.copy()
    x[2 * good] = np.nan
    with pytest.raises(FloatingPointError):
        dezero.fit(model, (x, T), batch_size=2, shuffle=False, compile=compile, progress=False)
    assert np.isfinite(dezero.predict(model, X)).all()


def test_ctrl_c_waits_for_the_end_of_an_update():
    class Interrupted(O.SGD):
        def update_one(self, param):
            signal.raise_signal(signal.SIGINT)
            super().update_one(param)

    model = L.Linear(3, in_size=3)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            fit(model, Interrupted(), (X, T))
    finally:
        assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    assert model.b.data.all()


CHANGES = {
    "freeze": lambda model, optimizer, loader: model.first.freeze(),
    "unfreeze": lambda model, optimizer, loader: model.last.unfreeze(),
    "dropout": lambda model, optimizer, loader: setattr(model.drop, "dropout_ratio", 0.5),
    "new hook": lambda model, optimizer, loader: optimizer.hooks.insert(0, O.WeightDecay(0.5)),
    "no hook": lambda model, optimizer, loader: optimizer.hooks.clear(),
    "FreezeParam": lambda model, optimizer, loader: optimizer.add_hook(O.FreezeParam(model.norm)),
    "no schedule": lambda model, optimizer, loader: optimizer.set_schedule(None),
    "own schedule": lambda model, optimizer, loader: setattr(optimizer.rate_schedule, "k", 0.1),
    "shuffle": lambda model, optimizer, loader: setattr(loader, "shuffle", True),
}


class Scale:
    k = 0.5

    def __call__(self, step):
        return self.k


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_resume_makes_the_changes_of_on_epoch_again(change, tmp_path):
    def train(epochs, path):
        model, optimizer, _ = run = make()
        model.last.freeze()
        optimizer.set_schedule(Scale()).add_hook(O.ClipGrad(0.01))
        fit(
            *run,
            epochs=epochs,
            checkpoint=path,
            on_epoch=lambda h: h["epoch"] == [1] and change(*run),
        )
        return everything(*run), model.calls

    for epochs in 1, 2:
        train(epochs, tmp_path / "run")
    assert_equal(train(3, tmp_path / "run"), train(3, None))


def test_what_the_program_changes_between_two_fits_holds(tmp_path):
    run = make()
    run[0].last.freeze()
    fit(*run, checkpoint=tmp_path / "run")
    run[0].last.unfreeze()
    fit(*run, epochs=2, checkpoint=tmp_path / "run")
    assert run[0].last.b.data.all()


def test_a_hook_of_ones_own_must_be_added_again(tmp_path):
    run = make()
    fit(*run, checkpoint=tmp_path / "run", on_epoch=lambda _: run[1].add_hook(lambda params: None))
    with pytest.warns(UserWarning, match="add_hook before fit"):
        fit(*make(), checkpoint=tmp_path / "run")


def test_a_parameter_of_the_loss_is_resumed(tmp_path):
    def train(epochs, path):
        model, _, loader = make()
        scale = param(1)
        optimizer = O.Adam(0.1).setup(holder(model=model, scale=scale))
        loss = lambda y, t: F.softmax_cross_entropy(y * scale, t)  # noqa: E731
        fit(model, optimizer, loader, loss, epochs=epochs, checkpoint=path)
        return scale.item()

    train(1, tmp_path / "run")
    assert train(2, tmp_path / "run") == train(2, None)


def test_a_loop_by_hand_resumes_frozen_layers_and_recurrent_state(tmp_path):
    run, twin = make(), make()
    fit(*run)
    run[0].first.freeze()
    dezero.save_checkpoint(tmp_path / "run", *run)
    dezero.load_checkpoint(tmp_path / "run", twin[0])
    assert twin[0].first.W.requires_grad and twin[0].cell.h is None
    twin[0].last.freeze()
    with pytest.warns(UserWarning, match="last/W is frozen here"):
        dezero.load_checkpoint(tmp_path / "run", *twin)
    assert twin[0].last.W.requires_grad and not twin[0].first.W.requires_grad
    assert_array_equal(twin[0].cell.h.data, run[0].cell.h.data)
    assert twin[0].unfreeze().first.W.requires_grad


def test_fit_resumes_its_version_1_in_the_middle_of_an_epoch(tmp_path, monkeypatch):
    path = shutil.copy(Path(__file__).with_name("version1_fit.npz"), tmp_path)
    resumed = runs.with_fit(path, 2)
    monkeypatch.setattr(dezero.DataLoader, "_seeded", False)  # how that run drew its noise
    assert_allclose(resumed, runs.with_fit(None, 2, checkpoint_every=None), atol=1e-4)


def test_drawing_a_model_does_not_train_it(tmp_path):
    run = make()
    fit(*run)
    before = everything(*run)
    run[0].plot(X[:8], to_file=tmp_path / "model.dot")
    assert_equal(everything(*run), before)
