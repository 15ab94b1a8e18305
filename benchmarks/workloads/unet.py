"""A U-Net that labels each pixel: max pooling on the way down, bilinear upsampling on the way up.

Each level has two of (3×3 convolution, batch norm, ReLU) on either way.
"""

from itertools import pairwise

import numpy as np

from benchmarks.workloads import dense


def make(image, channels, classes, batch):
    rng = np.random.default_rng(0)

    def block(i, o):
        return [dense.normal(rng, o, n, 3, 3, fan_in=9 * n) for n in (i, o)]

    down = [block(i, o) for i, o in pairwise((image[0], *channels))]
    up = [block(i + o, o) for i, o in pairwise(channels[::-1])]
    head = dense.normal(rng, classes, channels[0], 1, 1, fan_in=channels[0])
    return (down, up, head), [
        (dense.normal(rng, batch, *image), rng.integers(classes, size=(batch, *image[1:])))
        for _ in range(dense.BATCHES)
    ]


def logits(model, x, pool, upsample, concatenate):
    skips = [model.down[0](x)]
    for block in model.down[1:]:
        skips.append(block(pool(skips[-1], 2, 2)))
    x = skips.pop()
    for block in model.up:
        x = block(concatenate([upsample(x, scale_factor=2, mode="bilinear"), skips.pop()], 1))
    return model.head(x)


def in_dezero(weights):
    import dezero.functions as F
    import dezero.layers as L
    from dezero.models import Model, Sequential

    def conv(W, nobias=True):
        layer = L.Conv2d(len(W), W.shape[2], pad=W.shape[2] // 2, nobias=nobias)
        layer.W.data = W
        return layer

    def block(filters):
        return Sequential(*[f for W in filters for f in (conv(W), L.BatchNorm(eps=1e-5), F.relu)])

    model = Model()
    model.down, model.up = ([block(filters) for filters in way] for way in weights[:2])
    model.head = conv(weights[2], nobias=False)

    def loss_of(x, t):
        y = logits(model, x, F.pooling, F.interpolate, F.concatenate)
        return F.softmax_cross_entropy(y, t, axis=1)

    return model, loss_of


def in_torch(weights):
    import torch
    from torch import nn
    from torch.nn import functional as F

    def conv(W, bias=False):
        layer = nn.Conv2d(W.shape[1], len(W), W.shape[2], padding=W.shape[2] // 2, bias=bias)
        layer.weight.data = torch.tensor(W)
        return layer

    def block(filters):
        triples = [(conv(W), nn.BatchNorm2d(len(W)), nn.ReLU(inplace=True)) for W in filters]
        return nn.Sequential(*[layer for triple in triples for layer in triple])

    model = nn.Module()
    model.down, model.up = (nn.ModuleList(map(block, way)) for way in weights[:2])
    model.head = conv(weights[2], bias=True)
    nn.init.zeros_(model.head.bias)

    def loss_of(x, t):
        return F.cross_entropy(logits(model, x, F.max_pool2d, F.interpolate, torch.cat), t)

    return model.to(memory_format=torch.channels_last), loss_of
