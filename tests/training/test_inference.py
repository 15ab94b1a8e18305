import numpy as np
import pytest
from numpy.testing import assert_allclose

import dezero
import dezero.functions as F
from dezero import DataLoader
from dezero.datasets import ArrayDataset
from dezero.models import MLP
from dezero.optimizers import SGD
from tests.training import runs

X, T = runs.blobs()
SHUFFLED = DataLoader(ArrayDataset(X, T), 8, drop_last=True)


@pytest.fixture
def model():
    model = runs.make()[0]
    model(X)
    return model


@pytest.mark.parametrize(
    "data", [X, X.tolist(), list(X), dezero.Variable(X), (X, T), ArrayDataset(X), SHUFFLED]
)
def test_predict_gives_every_sample_in_order_and_in_test_mode(model, data):
    with dezero.test_mode():
        expected = model(X).data
    assert_allclose(dezero.predict(model, data, batch_size=7), expected, atol=1e-5)


def test_predict_keeps_the_structure_of_the_output():
    outputs = dezero.predict(lambda x: {"a": x, "b": (F.sum(x, axis=1),)}, X, 7)
    assert_allclose(outputs["b"][0], outputs["a"].sum(axis=1))
    with pytest.raises(ValueError, match=r"50 samples gave an output of shape \(\)"):
        dezero.predict(F.sum, X)


def test_evaluate_weights_batches_by_size_and_draws_nothing(model):
    y = dezero.predict(model, X)
    np.random.seed(3)
    assert dezero.evaluate(model, SHUFFLED, metrics=F.accuracy) == pytest.approx(
        {"loss": float(F.softmax_cross_entropy(y, T)), "accuracy": float(F.accuracy(y, T))}
    )
    assert np.random.rand() == np.random.RandomState(3).rand()


GAPS = np.where(np.arange(50) % 7 < 3, -1, T)
SCORES = {
    "ignored": lambda y, t: F.softmax_cross_entropy(y, t, ignore_index=-1),
    "weighted": lambda y, t: 2 * F.softmax_cross_entropy(y, abs(t), weight=np.array([1, 5, 0.0])),
    "masked": lambda y, t: F.l1_loss(y[t >= 0], 0),
    "accuracy": lambda y, t: F.accuracy(y, t, ignore_index=-1),
    "mixed": lambda y, t: F.softmax_cross_entropy(y, abs(t)) + F.l1_loss(y, 0),
}


@pytest.mark.parametrize("batch_size", [1, 7])
def test_figures_do_not_depend_on_the_batch_size(batch_size):
    model = MLP((3,))
    want = {name: score(model(X), GAPS).item() for name, score in SCORES.items()}
    want["loss"] = want["ignored"]
    got = dezero.evaluate(model, (X, GAPS), SCORES["ignored"], SCORES, batch_size)
    assert got == pytest.approx(want, 1e-5)
    options = {"metrics": SCORES, "batch_size": batch_size, "progress": False}
    history = dezero.fit(model, (X, GAPS), SCORES["ignored"], SGD(0), **options)
    assert {name: history[name][0] for name in want} == pytest.approx(want, 1e-5)


def test_a_compiled_step_counts_the_same_rows():
    model, loss = MLP((3,)), SCORES["ignored"]
    history = dezero.fit(model, (X, GAPS), loss, SGD(0), batch_size=5, compile=True, progress=False)
    assert history["loss"] == pytest.approx([loss(model(X), GAPS).item()], 1e-5)
