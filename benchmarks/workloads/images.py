"""ResNet and MobileNetV2: a stem, blocks of convolution and batch norm, a mean and a linear head.

`make` describes a network once, with its weights, and each framework builds that description.
"""

from typing import NamedTuple

import numpy as np

from benchmarks.workloads import dense

RESNET_DEPTHS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3), "resnet50": (3, 4, 6, 3)}
MOBILE_STAGES = [  # expansion, channels, blocks, stride
    (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2),
    (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1),
]  # fmt: skip
EPS = 1e-5


class Unit(NamedTuple):
    """A convolution that keeps the size but for its stride, batch norm and an activation."""

    W: np.ndarray
    stride: int
    groups: int
    norm: np.ndarray  # the rows are gamma, beta, the running mean and the running variance
    activation: str | None


class Residual(NamedTuple):
    """activation(body(x) + shortcut(x)). An empty shortcut gives x itself."""

    body: list[Unit]
    shortcut: list[Unit]
    activation: str | None


def unit(rng, inputs, outputs, size, stride=1, groups=1, activation=None):
    W = dense.normal(rng, outputs, inputs // groups, size, size, fan_in=inputs // groups * size**2)
    norm = np.float32([[1], [0], [0], [1]]) + rng.uniform(-0.1, 0.1, (4, outputs))
    return Unit(W, stride, groups, norm.astype(np.float32), activation)


def resnet(rng, network, width):
    channels = round(64 * width)
    parts = [unit(rng, 3, channels, 7, 2, activation="relu"), "pool"]
    for stage, depth in enumerate(RESNET_DEPTHS[network]):
        inner = round(64 * width) * 2**stage
        for block in range(depth):
            stride = 2 if stage > 0 and block == 0 else 1
            if network == "resnet50":
                body = [
                    unit(rng, channels, inner, 1, activation="relu"),
                    unit(rng, inner, inner, 3, stride, activation="relu"),
                    unit(rng, inner, 4 * inner, 1),
                ]
            else:
                first = unit(rng, channels, inner, 3, stride, activation="relu")
                body = [first, unit(rng, inner, inner, 3)]
            outputs = len(body[-1].W)
            same_shape = stride == 1 and outputs == channels
            shortcut = [] if same_shape else [unit(rng, channels, outputs, 1, stride)]
            parts.append(Residual(body, shortcut, "relu"))
            channels = outputs
    return parts, channels


def mobilenet(rng, width):
    channels = round(32 * width)
    parts = [unit(rng, 3, channels, 3, 2, activation="relu6")]
    for expansion, outputs, depth, first_stride in MOBILE_STAGES:
        outputs = round(outputs * width)
        for stride in [first_stride] + [1] * (depth - 1):
            inner = expansion * channels
            body = [unit(rng, channels, inner, 1, activation="relu6")] if expansion > 1 else []
            body += [unit(rng, inner, inner, 3, stride, inner, "relu6")]
            body += [unit(rng, inner, outputs, 1)]
            parts += [Residual(body, [], None)] if stride == 1 and outputs == channels else body
            channels = outputs
    return [*parts, unit(rng, channels, 1280, 1, activation="relu6")], 1280


def make(network, image, batch, width=1.0, classes=1000):
    rng = np.random.default_rng(0)
    parts, channels = mobilenet(rng, width) if network == "mobile" else resnet(rng, network, width)
    return (parts, dense.dense_weights(rng, (channels, classes))), [
        (dense.normal(rng, batch, 3, *image), rng.integers(classes, size=batch))
        for _ in range(dense.BATCHES)
    ]


def in_dezero(weights):
    import dezero
    import dezero.functions as F
    import dezero.layers as L
    from dezero.models import Sequential

    activations = {"relu": [F.relu], "relu6": [lambda x: F.clip(x, 0.0, 6.0)], None: []}

    class Sum(dezero.Layer):
        def __init__(self, block):
            super().__init__()
            self.body = Sequential(*layers_of(block.body))
            self.shortcut = Sequential(*layers_of(block.shortcut)) if block.shortcut else None

        def forward(self, x):
            return self.body(x) + (x if self.shortcut is None else self.shortcut(x))

    def layers_of(parts):
        for part in parts:
            if isinstance(part, Unit):
                outputs, size = len(part.W), part.W.shape[-1]
                conv = L.Conv2d(outputs, size, part.stride, size // 2, True, groups=part.groups)
                conv.W.data, norm = part.W, L.BatchNorm(outputs, eps=EPS)
                norm.gamma.data, norm.beta.data, norm.avg_mean.data, norm.avg_var.data = map(
                    np.copy, part.norm
                )
                yield from [conv, norm, *activations[part.activation]]
            elif isinstance(part, Residual):
                yield from [Sum(part), *activations[part.activation]]
            else:
                yield lambda x: F.pooling(x, 3, 2, 1)

    head = dense.dezero_mlp(weights[1], None)
    model = Sequential(*layers_of(weights[0]), lambda x: F.mean(x, axis=(2, 3)), head)
    return model, lambda x, t: F.softmax_cross_entropy(model(x), t)


def in_torch(weights):
    import torch
    from torch import nn

    activations = {"relu": [nn.ReLU(inplace=True)], "relu6": [nn.ReLU6(inplace=True)], None: []}

    class Sum(nn.Module):
        def __init__(self, block):
            super().__init__()
            self.body = nn.Sequential(*layers_of(block.body))
            self.shortcut = nn.Sequential(*layers_of(block.shortcut))

        def forward(self, x):
            return self.body(x).add_(self.shortcut(x))

    def layers_of(parts):
        for part in parts:
            if isinstance(part, Unit):
                outputs, inputs, size, _ = part.W.shape
                settings = {"groups": part.groups, "bias": False}
                inputs *= part.groups
                conv = nn.Conv2d(inputs, outputs, size, part.stride, size // 2, **settings)
                conv.weight.data, norm = torch.from_numpy(part.W), nn.BatchNorm2d(outputs, EPS)
                norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var = map(
                    torch.tensor, part.norm
                )
                yield from [conv, norm, *activations[part.activation]]
            elif isinstance(part, Residual):
                yield from [Sum(part), *activations[part.activation]]
            else:
                yield nn.MaxPool2d(3, 2, 1)

    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), dense.torch_mlp(weights[1], nn.Identity)
    model = nn.Sequential(*layers_of(weights[0]), *head).to(memory_format=torch.channels_last)
    return model, lambda x, t: nn.functional.cross_entropy(model(x), t)


def in_onnx(weights):
    """The nodes and the constants of a graph from "x" to the last node's result."""
    from onnx import helper, numpy_helper

    nodes, constants = [], []

    def node(kind, *inputs, **settings):
        names = []
        for x in inputs:
            if not isinstance(x, str):
                constants.append(numpy_helper.from_array(np.asarray(x), f"c{len(constants)}"))
            names.append(x if isinstance(x, str) else constants[-1].name)
        nodes.append(helper.make_node(kind, names, [f"y{len(nodes)}"], **settings))
        return nodes[-1].output[0]

    def activate(x, activation):
        if activation == "relu6":
            return node("Clip", x, np.float32(0), np.float32(6))
        return node("Relu", x) if activation else x

    def apply(parts, x):
        for part in parts:
            if isinstance(part, Unit):
                pads, strides = [part.W.shape[-1] // 2] * 4, [part.stride] * 2
                x = node("Conv", x, part.W, pads=pads, strides=strides, group=part.groups)
                x = node("BatchNormalization", x, *part.norm, epsilon=EPS)
                x = activate(x, part.activation)
            elif isinstance(part, Residual):
                x = node("Add", apply(part.body, x), apply(part.shortcut, x))
                x = activate(x, part.activation)
            else:
                x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        return x

    features = node("Flatten", node("GlobalAveragePool", apply(weights[0], "x")))
    node("Gemm", features, *dense.with_biases(weights[1])[0])
    return nodes, constants
