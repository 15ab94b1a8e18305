import csv
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dezero
import dezero.functions as F
from dezero import DataLoader
from dezero import optimizers as O
from dezero.datasets import ArrayDataset
from dezero.models import MLP
from tests.training import runs

X, T = runs.blobs()


def fit(*args, **options):
    return dezero.fit(*args, progress=False, **options)


@pytest.mark.parametrize(
    "form",
    [
        lambda: (X, T),
        lambda: [dezero.Variable(X), T.tolist()],
        lambda: ArrayDataset(X, T),
        lambda: list(zip(X, T, strict=True)),
        lambda: DataLoader(ArrayDataset(X, T), 32),
    ],
)
def test_fit_is_the_hand_written_loop(form):
    model, losses, accuracies = MLP((4, 3)), [], []
    optimizer, loader = O.Adam().setup(model), DataLoader(ArrayDataset(X, T), 32)
    for _ in range(3):
        total = 0
        for x, t in loader:
            total += float(F.softmax_cross_entropy(model(x), t)) * len(t)
            runs.step(model, optimizer, x, t)
        losses.append(total / 50)
        accuracies.append(float(F.accuracy(model(X), T)))
    np.random.seed(0)
    twin = MLP((4, 3))
    history = fit(twin, form(), epochs=3, validation=(X, T), metrics=[F.accuracy])
    assert_array_equal(runs.flat(twin), runs.flat(model))
    assert list(history) == ["epoch", "loss", "accuracy", "val_loss", "val_accuracy"]
    assert_allclose([history["loss"], history["val_accuracy"]], [losses, accuracies])


def test_early_stopping_leaves_the_best_weights(tmp_path):
    wrong = X, (T + 1) % 3  # gets worse as the model learns
    options = {"epochs": 50, "validation": wrong, "patience": 2, "checkpoint": tmp_path / "a" / "b"}
    for _ in range(2):  # the second finds the run finished
        model = MLP((3,))
        history = fit(model, (X, T), optimizer=O.SGD(1), **options)
        assert history.stopped_early
        assert history["epoch"][-1] == history.best_epoch + 2 < 50
        assert dezero.evaluate(model, wrong)["loss"] == pytest.approx(min(history["val_loss"]))


def test_min_delta_without_validation():
    history = fit(MLP((3,)), (X, T), epochs=9, patience=3, min_delta=10)
    assert (history.best_epoch, history["epoch"]) == (1, [1, 2, 3, 4])


def test_more_epochs_go_on_from_the_checkpoint(tmp_path):
    runs.with_fit(tmp_path / "run", 2, checkpoint_every=None)
    whole = runs.with_fit(None, 4, checkpoint_every=None)
    assert_array_equal(runs.with_fit(tmp_path / "run", 4), whole)
    with pytest.raises(ValueError, match="records"):
        runs.with_fit(tmp_path / "run", 5, metrics=F.accuracy)


@pytest.mark.filterwarnings("error")
def test_compiled_fit_gives_the_same_numbers(monkeypatch):
    def run(compile):
        model, optimizer, loader = runs.make()
        options = {"optimizer": optimizer, "epochs": 3, "metrics": F.accuracy, "compile": compile}
        history = fit(model, loader, **options)
        return np.concatenate([runs.flat(model), *history.values()])

    def spy(step):
        steps.append(real(step))
        return steps[-1]

    steps, real = [], dezero.compile
    monkeypatch.setattr(dezero.compiler, "compile", spy)
    assert_allclose(run(True), run(False), atol=1e-4)
    assert [step.cache.traces for step in steps] == [2, 1]  # a full and a short batch; the update


def test_on_epoch_sees_each_row():
    seen = []
    fit(MLP((3,)), (X, T), epochs=2, on_epoch=lambda history: seen.append(history["epoch"][-1]))
    assert seen == [1, 2]


def test_a_nan_loss_stops_before_the_update():
    x, model = X.copy(), MLP((3,))
    x[40] = np.nan
    with pytest.raises(FloatingPointError, match="epoch 1, as the loss of batch 2 is nan"):
        fit(model, (x, T), shuffle=False)
    assert np.isfinite(runs.flat(model)).all()
    with pytest.raises(FloatingPointError, match="validation loss is nan"):
        fit(model, (X, T), validation=(x, T))


def test_weights_that_overflow_do_not_replace_the_checkpoint(tmp_path):
    def spoil(history):
        if len(history["loss"]) == 2:
            model.l0.W.data[0] = np.inf

    model = MLP((3,))
    with pytest.raises(FloatingPointError, match="an update made l0/W NaN or infinite"):
        fit(model, (X, T), epochs=3, checkpoint=tmp_path / "run", on_epoch=spoil)
    dezero.load_checkpoint(tmp_path / "run", model)
    assert np.isfinite(runs.flat(model)).all()


def test_an_optimizer_of_one_layer_trains_only_that():
    model = MLP((4, 3))
    model(X)
    before = runs.flat(model.l0), runs.flat(model.l1)
    fit(model, (X, T), optimizer=O.SGD().setup(model.l1))
    assert (runs.flat(model.l0) == before[0]).all() and (runs.flat(model.l1) != before[1]).all()


def test_the_progress_bar(capsys):
    history = dezero.fit(MLP((3,)), (X, T), epochs=2, validation=(X, T))
    last = capsys.readouterr().err.split("\r")[-1]
    assert "epoch 2/2" in last and "4/4" in last
    assert f"val_loss={history['val_loss'][-1]:.4g}" in last


def test_a_history_exports_and_plots(tmp_path):
    metrics = {"a, $b^$": F.accuracy}
    history = fit(MLP((3,)), (X, T), epochs=2, validation=(X, T), metrics=metrics)
    history.save(tmp_path / "h.json")
    assert json.loads((tmp_path / "h.json").read_text()) == history
    history.save(tmp_path / "h.CSV")
    rows = list(csv.DictReader((tmp_path / "h.CSV").read_text().splitlines()))
    assert {name: [float(row[name]) for row in rows] for name in rows[0]} == history
    with pytest.raises(ValueError, match=r"\.csv or \.json"):
        history.save(tmp_path / "h.xlsx")
    pytest.importorskip("matplotlib")
    losses, _ = history.plot(tmp_path / "h.png").axes
    assert [list(line.get_ydata()) for line in losses.lines] == [
        history["loss"],
        history["val_loss"],
    ]
    assert (tmp_path / "h.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"data": X}, TypeError, "pair of arrays"),
        ({"data": iter([(X, T)]), "epochs": 2}, TypeError, "only once"),
        ({"data": iter([])}, ValueError, "no batch"),
        ({"data": (X, X[1:], T)}, ValueError, "a row for each sample"),
        ({"data": {"x": X, "tag": T}}, TypeError, "none is named as a label"),
        ({"data": (X, T[1:])}, ValueError, "50 samples but 49 labels"),
        ({"data": (X[:0], T[:0])}, ValueError, "no batch"),
        ({"data": DataLoader(ArrayDataset(X, T), 64, drop_last=True)}, ValueError, "drop_last"),
        ({"validation": 0.2}, TypeError, "validation: data must be"),
        ({"epochs": 1.5}, ValueError, "epochs must be an integer"),
        ({"patience": 0}, ValueError, "patience must be"),
        ({"checkpoint_every": 5}, ValueError, "needs a file"),
        ({"checkpoint": "."}, IsADirectoryError, "is a folder"),
        ({"loss": "mse"}, TypeError, "loss is a function"),
        ({"loss": lambda y, t: y}, ValueError, "loss must be one number"),
        ({"loss": lambda y, t: y.data.sum()}, TypeError, "must be a Variable"),
        ({"metrics": ["accuracy"]}, TypeError, "such as F.accuracy"),
        ({"metrics": {"loss": F.accuracy}}, ValueError, "is taken"),
        ({"optimizer": O.Adam}, TypeError, "an instance"),
        ({"optimizer": O.SGD().setup(MLP((3,)))}, ValueError, "another model"),
    ],
)
def test_mistakes_are_named(options, error, message):
    with pytest.raises(error, match=message):
        fit(MLP((3,)), **{"data": (X, T)} | options)


@pytest.mark.skipif(not dezero.cuda.gpu_enable, reason="needs a GPU")
@pytest.mark.parametrize("move", [dezero.cuda.as_numpy, dezero.cuda.as_cupy])
def test_on_the_gpu(move):
    results = []
    for gpu in (False, True):
        np.random.seed(0)
        model = MLP((4, 3))
        model(X)
        data = (move(X), move(T)) if gpu else (X, T)
        if gpu:
            model.to_gpu()
        history = fit(model, data, epochs=2, validation=data, metrics=F.accuracy, patience=5)
        results.append([*history["val_loss"], *dezero.predict(model, data).ravel()])
    assert_allclose(*results, atol=1e-5)
