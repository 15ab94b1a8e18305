"""Every path may start with `~`, and every writer replaces a file whole or not at all."""

import os

import numpy as np
import pytest

import dezero
from dezero import datasets, utils
from dezero.models import MLP
from dezero.training import History
from dezero.utils.storage import load_arrays, save_arrays

X, T = np.ones((4, 2)), np.zeros(4, int)
HISTORY = History(epoch=[1], loss=[0.5])
WRITERS = {
    "history.csv": HISTORY.save,
    "history.json": HISTORY.save,
    "history.svg": lambda path: pytest.importorskip("matplotlib") and HISTORY.plot(path),
    "graph.dot": lambda path: utils.plot_dot_graph(MLP([2])(X), to_file=path),
    "weights.npz": MLP([2]).save_weights,
    "arrays": lambda path: save_arrays(path, {"x": X}),
    "checkpoint": lambda path: dezero.save_checkpoint(path, MLP([2])),
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", WRITERS)
def test_a_write_that_fails_leaves_the_earlier_file(name, tmp_path, monkeypatch):
    def full(_):
        raise OSError("no space left")

    WRITERS[name](f"~/{name}")
    assert (tmp_path / name).stat().st_size and not (tmp_path / "~").exists()
    (tmp_path / name).write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="no space"):
        WRITERS[name](f"~/{name}")
    assert (tmp_path / name).read_text() == "earlier"
    assert not list(tmp_path.glob("*.tmp"))


def test_weights_and_checkpoints_are_read_from_home():
    for epochs in 1, 0:
        history = dezero.fit(MLP([2]), (X, T), epochs=epochs, checkpoint="~/a/run", progress=False)
        assert history["epoch"] == [1]
    assert "model/l0/W" in load_arrays("~/a/run") and os.listdir() == ["a"]
    MLP([2]).save_weights("~/weights")
    assert MLP([2]).load_weights("~/weights") == []


def test_data_is_read_from_home(tmp_path):
    for name, shape in ("images", (1, 1, 1)), ("labels", (1,)):
        header = np.array([0x800 + len(shape), *shape], ">u4").tobytes()
        (tmp_path / f"train-{name}").write_bytes(header + b"\7")
    assert datasets.load_idx("~")[1] == datasets.read_idx("~/train-labels") == 7
    pytest.importorskip("PIL.Image").new("L", (2, 2)).save(tmp_path / "a_1.png")
    assert datasets.load_image("~/a_1.png").shape == datasets.ImageFolder("~")[0][0].shape
