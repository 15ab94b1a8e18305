"""Layer.summary."""

import numpy as np
import pytest

import dezero.functions as F
import dezero.layers as L
from dezero import Layer, Parameter, Spec
from dezero.models import MLP, Sequential


def test_summary_leaves_the_model_and_the_generator_alone(capsys):
    model = Sequential(L.Conv2d(4, 3), L.BatchNorm(), F.flatten, MLP([1_000_000, 2]))
    model.summary(Spec((7, 1, 5, 5), "float32"))
    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert rows[2:-2] == [
        "l0 Conv2d (7, 4, 3, 3) 40",
        "l1 BatchNorm (7, 4, 3, 3) 16",
        "l3 MLP (7, 2) 39,000,002",
        "l3/l0 Linear (7, 1000000) 37,000,000",
        "l3/l1 Linear (7, 2) 2,000,002",
    ]
    assert rows[-1] == "Total Sequential (7, 2) 39,000,058"
    assert model.l0.W.data is None and model.l3.l0.in_size is None
    assert "forward" not in vars(model.l0)
    assert np.random.rand() == np.random.RandomState(0).rand()


def test_summary_changes_nothing_that_a_call_would_change(capsys):
    outside = Sequential(L.Linear(3), L.BatchNorm())

    class Model(Layer):
        def __init__(self):
            self.rnn, self.W = L.LSTM(3), Parameter(None)
            self.total, self.log, self.rng = np.zeros(3), [], np.random.default_rng(0)

        def forward(self, x):
            self.W.data = np.random.randn(3, 5)
            y = outside(self.rnn(x))
            self.total += y.data.sum(0)
            self.log.append(y)
            return F.dropout(y @ self.W), y + self.rng.normal(size=y.shape)

    model = Model()
    before = np.random.get_state()[1].copy()
    model.summary(Spec((100_000, 2)))
    assert "(100000, 5), (100000, 3)" in capsys.readouterr().out
    assert model.W.data is model.rnn.h is outside.l0.W.data is outside.l1.avg_mean.data is None
    assert model.log == [] and not model.total.any()
    assert model.rng.random() == np.random.default_rng(0).random()
    np.testing.assert_array_equal(np.random.get_state()[1], before)


def test_summary_refuses_what_does_not_fit():
    layer = L.Linear(2, in_size=3)
    with pytest.raises(TypeError, match="describe each input as Spec"):
        layer.summary((1, 3))
    with pytest.raises(ValueError, match=r"\(1, 4\)"):
        layer.summary(Spec((1, 4)))
    assert layer(np.ones((1, 3))).data.shape == (1, 2)
