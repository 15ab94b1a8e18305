import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dezero
from dezero import load_checkpoint, save_checkpoint
from dezero import optimizers as O
from dezero.models import MLP
from dezero.utils.storage import load_arrays, save_arrays
from tests.optimizers.test_optimizers import ALL, BookMomentum
from tests.training import runs

FIXTURE = Path(__file__).with_name("version1.npz")
needs_gpu = pytest.mark.skipif(not dezero.cuda.gpu_enable, reason="needs a GPU")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.ckpt"


def go_on(model, optimizer, loader, epochs=2):
    for _ in range(epochs):
        for x, t in loader:
            runs.step(model, optimizer, x, t)
    return runs.flat(model)


def stamp(path):
    return path.stat().st_mtime_ns if path.exists() else None


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.parametrize("name", ["by_hand", "with_fit"])
def test_a_run_that_is_killed_again_and_again_ends_on_the_same_bits(name, path):
    command = [sys.executable, "-m", "tests.training.runs", name, path]
    root, kills = Path(__file__).parents[2], 0
    for delay in np.random.uniform(0, 0.02, 4):  # most of a step is spent in saving
        before = stamp(path)
        with subprocess.Popen(command, cwd=root, stdout=subprocess.DEVNULL) as process:
            while stamp(path) == before and process.poll() is None:
                time.sleep(0.001)
            time.sleep(delay)
            process.kill()
        assert process.returncode in (0, -signal.SIGKILL)
        kills += process.returncode == -signal.SIGKILL
    assert kills
    run = getattr(runs, name)
    assert run(path).tobytes() == run(path.with_name("undisturbed")).tobytes()


@pytest.mark.parametrize("stop", range(8))  # before the first batch, to after the last
def test_resuming_at_each_place_in_an_epoch(stop, path):
    model, optimizer, loader = runs.make()
    batches = iter(loader)
    for _ in range(stop):
        runs.step(model, optimizer, *next(batches))
    save_checkpoint(path, model, optimizer, loader)
    go_on(model, optimizer, batches, 1)
    expected = go_on(model, optimizer, loader, 1)
    twin = runs.make(seed=1)
    load_checkpoint(path, *twin)
    assert_array_equal(go_on(*twin), expected)


@pytest.mark.parametrize("make", [*ALL, BookMomentum])
def test_each_optimizer_resumes_with_its_settings_and_schedule(make, path):
    run = runs.make(optimizer=make)
    go_on(*run, epochs=1)
    setattr(run[1], run[1].rate_name, 0.03)
    save_checkpoint(path, *run)
    expected = go_on(*run)
    twin = runs.make(seed=1, optimizer=make)
    twin[1].set_schedule(None)
    load_checkpoint(path, *twin)
    assert_array_equal(go_on(*twin), expected)


def test_a_schedule_of_ones_own_must_be_set_again(path):
    model, optimizer, loader = runs.make()
    optimizer.set_schedule(O.WarmUp(2, then=lambda step: 1 / (1 + step)))
    go_on(model, optimizer, loader, 1)
    save_checkpoint(path, model, optimizer)
    with pytest.raises(ValueError, match="call set_schedule"):
        load_checkpoint(path, model, O.Adam().setup(model))
    twin = O.Adam().setup(model).set_schedule(optimizer.rate_schedule)
    with pytest.warns(UserWarning, match=r"had the hooks \['ClipGrad'\]"):
        load_checkpoint(path, model, twin)
    assert twin.current_rate() == pytest.approx(0.01 / 6)


def test_values_and_further_objects(path):
    values = {
        "nested": [1, (2.5, None), {"$array": "é", 3: True}, {"a/b": np.int8(1)}],
        "numbers": {
            "a": {"b": np.float32(0.1)},
            "a/b": np.float64(2),
            "big": 10**30,
            "inf": np.inf,
        },
    }
    model, critic, rng = MLP((2,)), MLP((3,)), np.random.default_rng(0)
    h = critic(np.ones((1, 2), np.float32))
    save_checkpoint(path, model, critic=critic, rng=rng, h=h, x=np.eye(2), **values)
    twin, twin_rng = MLP((3,)), np.random.default_rng(1)
    loaded = load_checkpoint(path, MLP((2,)), critic=twin, rng=twin_rng)
    assert_array_equal(loaded.pop("x"), np.eye(2))
    assert_array_equal(loaded.pop("h").data, h.data)
    assert repr(loaded) == repr(values)
    assert_array_equal(runs.flat(twin), runs.flat(critic))
    assert twin_rng.random() == rng.random()


def test_loading_only_a_model_leaves_the_random_state():
    model = runs.make()[0]
    np.random.seed(5)
    load_checkpoint(FIXTURE, model)
    assert np.random.rand() == np.random.RandomState(5).rand()


def test_version_1_still_loads_and_resumes():
    run = runs.make(seed=1)
    values = load_checkpoint(FIXTURE, *run)
    assert (values["epoch"], run[1].t) == (1, 10)
    assert_allclose(go_on(*run, epochs=1), values["weights_after_this_epoch"], atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: {"optimizer": O.SGD().setup(m)}, "is Adam, not SGD"),
        (lambda m: {"optimizer": O.Adam().setup(m.l0)}, "had a Parameter l0/W"),
        (lambda m: {"loader": dezero.DataLoader([(0, 0)] * 50, 9, False)}, "batches of 8"),
        (lambda m: {"critic": MLP((4,))}, "do not fit"),
        (lambda m: {"generator": MLP((3,))}, "no model named 'generator'"),
        (lambda m: {"epoch": 0}, "returned in a dict"),
        (lambda m: {"max_bytes": 100}, "max_bytes"),
    ],
)
def test_a_mismatch_changes_nothing(change, message, path):
    run = runs.make()
    go_on(*run)
    save_checkpoint(path, *run, critic=MLP((3,)), epoch=1)
    expected = go_on(*runs.make(seed=1))
    model, optimizer, loader = runs.make(seed=1)
    with pytest.raises(ValueError, match=message):
        load_checkpoint(path, model, **{"optimizer": optimizer, "loader": loader} | change(model))
    assert_array_equal(go_on(model, optimizer, loader), expected)


@pytest.mark.parametrize(
    ("header", "message"),
    [({"version": 3}, "format version 3"), ([], "damaged"), (None, "weights")],
)
def test_foreign_files_are_named(header, message, path):
    arrays = load_arrays(FIXTURE)
    arrays["dezero.checkpoint"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    if header is None:
        del arrays["dezero.checkpoint"]
    save_arrays(path, arrays)
    with pytest.raises(ValueError, match=rf"run\.ckpt.*{message}"):
        load_checkpoint(path, *runs.make())


@pytest.mark.parametrize("value", [{"f": [print]}, np.array([None]), {1, 2}])
def test_what_needs_pickle_is_refused_and_the_old_file_stays(value, path):
    save_checkpoint(path, MLP((2,)), value=1)
    with pytest.raises(TypeError, match="value.* only pickle"):
        save_checkpoint(path, MLP((2,)), value=value)
    assert load_checkpoint(path, MLP((2,))) == {"value": 1}


def test_arguments_in_the_wrong_place_are_named(path):
    model, optimizer, loader = runs.make()
    with pytest.raises(TypeError, match="optimizer cannot be a DataLoader"):
        save_checkpoint(path, model, loader, optimizer)
    with pytest.raises(ValueError, match="call setup"):
        save_checkpoint(path, model, O.SGD())


@needs_gpu
@pytest.mark.parametrize(("source", "target"), [(True, False), (False, True), (True, True)])
def test_from_one_device_to_another(source, target, path):
    def make(gpu):
        model, optimizer, loader = runs.make(optimizer=BookMomentum)
        if gpu:
            model.to_gpu()
            loader.to_gpu()
        return model, optimizer, loader

    run, twin = make(source), make(target)
    go_on(*run)
    save_checkpoint(path, *run)
    weights, later = runs.flat(run[0]), go_on(*run)
    load_checkpoint(path, *twin)
    assert all(dezero.cuda.is_cupy(p.data) == target for p in twin[0].params())
    assert_array_equal(runs.flat(twin[0]), weights)
    assert np.allclose(go_on(*twin), later, atol=1e-5) == (source == target)  # dropout differs


def test_a_hook_goes_on_from_its_count(path):
    class Counting:
        def __init__(self):
            self.steps = 0

        def __call__(self, params):
            self.steps += 1

    def make():
        optimizer = O.SGD().setup(MLP((1,)))
        optimizer.hooks = [len, O.FreezeParam(optimizer.target), Counting()]
        return optimizer

    first, second = make(), make()
    first.update()
    save_checkpoint(path, first.target, first)
    load_checkpoint(path, second.target, second)
    assert second.hooks[2].steps == 1 and second.hooks[1].layers == (second.target,)
