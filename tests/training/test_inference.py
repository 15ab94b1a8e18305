import numpy as np
import pytest
from numpy.testing import assert_allclose

import dezero
import dezero.functions as F
from dezero import DataLoader
from dezero.datasets import ArrayDataset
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
