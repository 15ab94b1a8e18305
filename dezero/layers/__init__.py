"""Layers: callables that hold Parameters. Programs import this as `L`."""

from dezero.core import Parameter
from dezero.layers import trees
from dezero.layers.attention import KeyValueCache, MultiHeadAttention, TransformerBlock
from dezero.layers.convolution import Conv1d, Conv2d, Deconv2d
from dezero.layers.dropout import Dropout
from dezero.layers.embedding import EmbedID
from dezero.layers.layer import Layer
from dezero.layers.linear import Linear
from dezero.layers.normalization import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from dezero.layers.recurrent import GRU, LSTM, RNN
