import dataclasses
import os
import re
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from random import random, seed

import numpy as np
import pytest
from numpy.testing import assert_equal

from dezero import DataLoader, WeightedSampler
from dezero.dataloaders import processes
from dezero.datasets import ArrayDataset


@pytest.fixture(autouse=True)
def nothing_is_left(tmp_path, monkeypatch):
    """Earlier tests may have left threads, so forks are tested in a script of their own."""
    started, start = [], processes.start
    monkeypatch.setattr(processes, "MAY_FORK", False)

    def spy(*args, **options):
        started.append(start(*args, **options))
        return started[-1]

    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(processes, "start", spy)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    yield
    assert all(process.returncode is not None for process in started)
    assert not list(scratch.iterdir())


def noisy(workers):
    np.random.seed(1)
    seed(1)
    dataset = ArrayDataset(np.zeros(15), np.arange(15), lambda x: [np.random.randn(), random()])
    return DataLoader(dataset, 2, workers=workers, sampler=WeightedSampler(np.arange(15)))


def train(batches):
    """The batches, and what dropout would draw between them."""
    return [(batch, np.random.rand(), random()) for batch in batches]


def test_the_same_batches_and_the_same_resume_as_none():
    loader = noisy(0)
    want = train(loader) + train(loader)
    assert len(np.unique([x for (x, _), *_ in want[:7] + want[8:15]])) == 14 * 4
    loader = noisy(2)
    got = train(batch for _, batch in zip(range(3), loader, strict=False))
    state, generator = loader.get_state(), np.random.get_state()
    python_state = random.__self__.getstate()
    resumed = noisy(1)
    resumed.set_state(state)
    np.random.set_state(generator)
    random.__self__.setstate(python_state)
    assert_equal(got + train(resumed) + train(resumed), want)


def test_epochs_in_one_order_differ_unless_the_seed_is_set_again():
    def rarely(x):
        return np.random.rand() if x == 2 else 0

    loader = DataLoader(ArrayDataset(np.arange(4), transform=rarely), 1, shuffle=False)
    epochs = [list(loader), list(loader), np.random.seed(0) or list(loader)]
    assert epochs[0] == epochs[2] != epochs[1]


def test_local_classes_large_arrays_and_own_generators(tmp_path):
    @dataclasses.dataclass
    class Item:
        x: float
        noise: float
        process: int

    np.save(tmp_path / "a.npy", np.arange(12.0).reshape(3, 4).T)
    mapped, large = np.load(tmp_path / "a.npy", "r"), np.arange(1 << 19)[::-1]
    rng = np.random.default_rng(0)

    class Items:
        def __len__(self):
            return 4

        def __getitem__(self, i):
            print("a worker may print")
            return Item(mapped[i, 1] + large[-1 - i], rng.random(), os.getpid())

    with pytest.warns(UserWarning, match="generator of its own"):
        got = list(DataLoader(Items(), 1, shuffle=False, workers=2))
    assert [type(b) is Item and b.x.item() for b in got] == [4, 6, 8, 10]
    assert len({b.noise.item() for b in got}) == 4
    assert len({b.process.item() for b in got} - {os.getpid()}) == 2


@pytest.mark.parametrize(
    ("fail", "error", "message"),
    [
        (lambda: 1 / 0, ZeroDivisionError, "by zero .*item 5"),
        (lambda: os._exit(3), RuntimeError, r"exit code 3 .* items \[4, 5\]"),
    ],
)
def test_a_failure_names_the_item(fail, error, message):
    def read(x):
        return fail() if x == 5 else x

    loader = DataLoader(ArrayDataset(np.arange(9), transform=read), 2, False, workers=1)
    with pytest.raises(error) as caught:
        list(loader)
    assert re.search(message, str(caught.value))
    assert loader.iteration == 2


def test_a_dataset_that_cannot_travel():
    with pytest.raises(TypeError, match=r"cannot be sent to workers: .*lock"):
        list(DataLoader([(threading.Lock(), 0)], 1, workers=1))


SCRIPT = """
import os, sys, threading, time, dezero, numpy as np
if sys.argv[1] == "thread":
    threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
np.ones((300, 300)) @ np.ones((300, 300))  # starts the BLAS's threads
noisy = dezero.datasets.ArrayDataset(range(4), transform=lambda x: np.random.rand())
epochs = [np.random.seed(0) or list(dezero.DataLoader(noisy, 1, workers=n)) for n in (0, 2)]
assert epochs[0] == epochs[1]

def is_fork(x):
    time.sleep(60 * x)
    return hasattr(sys.modules["__main__"], "noisy")

data = dezero.datasets.ArrayDataset(range(9), transform=is_fork)
for x, _ in dezero.DataLoader(data, 1, shuffle=False, workers=2):
    print(x, flush=True)
    os._exit(0)
"""


@pytest.mark.parametrize("beside", ["thread", "nothing"])
def test_a_script_needs_no_guard_and_its_workers_die_with_it(tmp_path, beside):
    (tmp_path / "script.py").write_text(SCRIPT)
    settings = {"PYTHONPATH": str(Path(__file__).parents[2]), "TMPDIR": tempfile.gettempdir()}
    done = subprocess.run(  # This returns only when the worker too has closed its output.
        [sys.executable, tmp_path / "script.py", beside],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=55,
    )
    forks = sys.platform == "linux" and beside == "nothing"
    assert (done.stdout, done.stderr) == (f"{np.array([forks])}\n", "")


def test_a_run_saved_without_seeds_saves_those_that_its_workers_use():
    loader, resumed = noisy(1), noisy(0)
    loader.set_state({"index": loader.index, "iteration": 2})
    batches = iter(loader)
    next(batches)
    resumed.set_state(loader.get_state())
    assert_equal(list(batches), list(resumed))
