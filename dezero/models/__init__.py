"""Whole networks."""

from dezero.layers import Layer
from dezero.models.bert import Bert, DistilBert, Roberta
from dezero.models.decoder import Decoder
from dezero.models.families import from_pretrained
from dezero.models.gpt import GPT
from dezero.models.llama import Llama, Qwen2
from dezero.models.model import MLP, Model, Sequential
from dezero.models.resnet import ResNet, ResNet50, ResNet101, ResNet152
from dezero.models.vgg import VGG16
from dezero.models.vit import ViT
