"""Whole networks."""

from dezero.layers import Layer
from dezero.models.gpt import GPT
from dezero.models.model import MLP, Model, Sequential
from dezero.models.resnet import ResNet, ResNet50, ResNet101, ResNet152
from dezero.models.vgg import VGG16
