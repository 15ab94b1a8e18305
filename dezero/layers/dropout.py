"""The dropout layer."""

from typing import Any

from dezero.core.variable import Variable
from dezero.functions.networks.dropout import check_ratio, dropout
from dezero.layers.layer import Layer


class Dropout(Layer):
    """Zeroes each element with probability `dropout_ratio` while training: see `F.dropout`."""

    def __init__(self, dropout_ratio: float = 0.5) -> None:
        self.dropout_ratio = check_ratio("Dropout", dropout_ratio)

    def forward(self, x: Any) -> Variable:
        return dropout(x, self.dropout_ratio)
