import numpy as np
import pytest

import dezero.functions as F
import dezero.layers as L
from dezero.models import MLP, Model, Sequential


def test_the_list_and_the_attributes_are_one():
    model, x = Sequential(L.Linear(2), F.relu, L.Linear(3)), np.ones((1, 4))
    model.l2 = L.Linear(5)
    assert model(x).shape == (1, 5)
    model.layers[2] = new = L.Linear(6)
    assert model.l2 is new
    assert [name for name, _ in model.named_params()] == ["l0/W", "l0/b", "l2/W", "l2/b"]
    del model.l2
    assert model(x).shape == (1, 2)
    assert not hasattr(model, "l2")


def test_mlp_leaves_its_last_layer_linear():
    model, x = MLP((3, 2), np.tanh), np.random.randn(5, 4)
    y = model(x)
    np.testing.assert_allclose(y.data, np.tanh(x @ model.l0.W.data) @ model.l1.W.data)


def test_bad_arguments():
    with pytest.raises(TypeError, match="unpack"):
        Sequential([L.Linear(1)])
    with pytest.raises(ValueError, match="at least one"):
        MLP(())


def test_layers_that_are_attributes_and_also_listed_have_one_name():
    class Net(Model):
        def __init__(self):
            self.layers = []
            for name in ("first", "second"):
                setattr(self, name, L.Linear(1, nobias=True))
                self.layers.append(getattr(self, name))

    assert list(Net().state_dict()) == ["first/W", "second/W"]
