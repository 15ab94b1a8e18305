"""Whole networks."""

from dezero.layers import Layer
from dezero.models.gpt import GPT
from dezero.models.model import MLP, Model, Sequential
