"""Optimizers, which update a model's Parameters from their gradients."""

from dezero.optimizers.adaptive import Adam
from dezero.optimizers.optimizer import Optimizer
from dezero.optimizers.sgd import SGD
