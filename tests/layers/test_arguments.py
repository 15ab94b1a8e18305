"""Arguments as a user of PyTorch would give them."""

import numpy as np
import pytest

import dezero
import dezero.layers as L
from dezero.models import ResNet

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("layer", "args", "cure"),
    [
        (L.Linear, (784, 10), "in_size=m"),
        (L.Linear, (64, 1), "in_size=m"),
        (L.Conv2d, (3, 16, 3), "in_channels=m"),
        (L.Conv2d, (1, 6, (5, 5)), "in_channels=m"),
        (L.Conv2d, (16, 32, 1), "in_channels=m"),
        (L.Conv2d, (3, 8, 4, 2, 1), "in_channels=m"),
        (L.Conv1d, (1, 10, 5), "in_channels=m"),
        (L.Deconv2d, (64, 1, 4), "in_channels=m"),
        (L.BatchNorm, (64, 1e-5), "momentum"),
        (L.MultiHeadAttention, (8, 2, 0.1), "dropout_ratio="),
        (L.TransformerBlock, (8, 2, 32), "hidden_size="),
        (ResNet, (18, 10), "n_classes="),
    ],
)
def test_pytorchs_order_gets_a_warning(layer, args, cure):
    with pytest.raises(UserWarning, match=cure):
        layer(*args)


def test_usual_convolutions_get_none():
    for args in (96, 11, 4), (32, 8, 4), (64, 7, 2), (8, 16, 16), (8, 1, 2), (8, 15, 1), (8, 3, 3):
        assert L.Conv2d(*args).stride == args[2]
    assert L.Conv2d(3, 16, stride=3).kernel_size == 16


def test_a_kernel_size_after_two_sizes():
    with pytest.raises(TypeError, match="in_channels=m"):
        L.Conv2d(3, 16, kernel_size=3)


@pytest.mark.parametrize("cell", [L.RNN, L.LSTM, L.GRU])
def test_recurrent_cells(cell):
    with pytest.raises(ValueError, match=r"\(20, in_size=10\)"):
        cell(10, 20)(np.ones((2, 10)))
    with pytest.warns(UserWarning, match=f"L.{cell.__name__}Sequence"):
        cell(4)(np.ones((2, 5, 3)))


def test_batch_norm_of_one_sample_while_training():
    with dezero.test_mode():
        L.BatchNorm()(np.ones((1, 3)))
    L.BatchNorm()(np.ones((1, 3, 2)))
    with pytest.warns(UserWarning, match="test_mode"):
        L.BatchNorm()(np.ones((1, 3)))


def test_an_embedding_takes_one_plain_integer():
    layer = L.EmbedID(3, 2)
    assert np.array_equal(layer(1).data, layer.W.data[1])
