"""Layers: callables that hold Parameters. Programs import this as `L`."""

from dezero.core import Parameter
from dezero.layers import init
from dezero.layers.attention import KeyValueCache, MultiHeadAttention, TransformerBlock
from dezero.layers.buffer import Buffer
from dezero.layers.convolution import Conv1d, Conv2d, Deconv1d, Deconv2d
from dezero.layers.dropout import Dropout
from dezero.layers.embedding import EmbedID
from dezero.layers.layer import Layer
from dezero.layers.linear import Linear
from dezero.layers.lora import LoRA, add_lora, load_lora, merge_lora, save_lora
from dezero.layers.normalization import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from dezero.layers.quantized import Int8EmbedID, Int8Linear, dequantize, quantize
from dezero.layers.recurrent import GRU, LSTM, RNN
from dezero.layers.sequences import GRUSequence, LSTMSequence, RNNSequence
