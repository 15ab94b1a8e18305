"""Optimizers, which update a model's Parameters from their gradients; hooks; rate schedules."""

from dezero.optimizers.adaptive import AdaDelta, AdaGrad, Adam, AdamW, RMSprop
from dezero.optimizers.average import MovingAverage
from dezero.optimizers.hooks import ClipGrad, FreezeParam, WeightDecay
from dezero.optimizers.optimizer import Optimizer
from dezero.optimizers.schedules import CosineDecay, StepDecay, WarmUp
from dezero.optimizers.sgd import SGD, MomentumSGD
