import numpy as np
import pytest
from numpy.testing import assert_allclose

import dezero
import dezero.functions as F
from dezero import optimizers as O
from dezero.datasets import ArrayDataset
from dezero.models import MLP
from tests.training import runs

X, T = runs.blobs()
GAPS = np.where((np.arange(50) % 7 < 3) | (np.arange(50) < 5), -1, T)
LOSSES = {
    "ignored": lambda y, t: F.softmax_cross_entropy(y, t, ignore_index=-1),
    "mixed": lambda y, t: F.softmax_cross_entropy(y, abs(t)) + F.l1_loss(y, 0),
    "own": lambda y, t: (y**2).mean(),
}


def trained(data, loss=LOSSES["ignored"], **options):
    np.random.seed(0)
    model, optimizer = MLP((4, 3)), O.SGD(0.5)
    optimizer.add_hook(O.ClipGrad(0.5))
    history = dezero.fit(model, data, loss, optimizer, 2, shuffle=False, progress=False, **options)
    return np.concatenate([runs.flat(model), history["loss"]])


@pytest.mark.parametrize(
    ("loss", "compile"), [*((name, False) for name in LOSSES), ("ignored", True)]
)
def test_accumulating_equals_one_large_batch(loss, compile):
    got = trained((X, GAPS), LOSSES[loss], batch_size=5, accumulate=4, compile=compile)
    assert_allclose(got, trained((X, GAPS), LOSSES[loss], batch_size=20), atol=1e-6)


def test_the_rest_of_an_iterable_is_one_update():
    def pieces():
        return ((X[i : i + 7], GAPS[i : i + 7]) for i in range(0, 50, 7))

    assert_allclose(trained(pieces, accumulate=3), trained((X, GAPS), batch_size=21), atol=1e-6)


@pytest.mark.parametrize("compile", [False, True])
def test_groups_accumulation_and_the_average_resume_exactly(tmp_path, compile):
    def run(name, reads=10**6):
        def read(x):
            if next(counter) == reads:
                raise KeyboardInterrupt
            return runs.jitter(x)

        def lower(history):
            optimizer.groups[0]["lr"] /= 2

        (model, optimizer, _), counter = runs.make(), iter(range(10**6))
        optimizer.add_group(model.l0, lr=0.1, weight_decay=0.1)
        average = O.MovingAverage(0.5)
        options = {"checkpoint": tmp_path / name, "checkpoint_every": 1, "compile": compile}
        options |= {"batch_size": 10, "accumulate": 2, "average": average, "on_epoch": lower}
        data = ArrayDataset(X, T, read)
        history = dezero.fit(
            model, data, optimizer=optimizer, epochs=4, validation=(X, T), progress=False, **options
        )
        own = runs.flat(model)
        with average.applied():
            assert history["val_loss"][-1] == pytest.approx(dezero.evaluate(model, (X, T))["loss"])
            assert (runs.flat(model) != own).any()
            return np.concatenate([own, runs.flat(model), *history.values()])

    with pytest.raises(KeyboardInterrupt):
        run("broken", reads=135)
    assert_allclose(run("broken"), run("whole"), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_compiled_step_keeps_a_bad_gradient_from_the_weights(accumulate):
    def loss(y, t):
        return F.sqrt(F.sum(y * y) * t[0])

    t, model, optimizer = np.where(np.arange(50) == 45, 0, 1), MLP((3,)), O.Adam()
    loader = dezero.DataLoader(ArrayDataset(X, t), 5, shuffle=False)
    with pytest.raises(FloatingPointError, match=r"batch 10 gives l0/. a NaN"):
        dezero.fit(model, loader, loss, optimizer, accumulate=accumulate, compile=True)
    assert np.isfinite(runs.flat(model)).all()
    assert loader.iteration == optimizer.t * accumulate == 10 - accumulate
