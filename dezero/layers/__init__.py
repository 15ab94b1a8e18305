"""Layers: callables that hold Parameters. Programs import this as `L`."""

from dezero.core import Parameter
from dezero.layers.layer import Layer
from dezero.layers.linear import Linear
