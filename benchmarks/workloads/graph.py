"""A graph network that labels each node of a random graph.

In each layer a node adds a weighted sum of its neighbours' messages to its own. The weights are
given for each edge, as in a graph convolution, or are a softmax over the edges into a node.
"""

from itertools import pairwise

import numpy as np

from benchmarks.workloads import dense

CLASSES = 10


def make(nodes, edges, sizes, attention):
    rng = np.random.default_rng(0)
    layers = [
        [dense.normal(rng, i, n, fan_in=i) for n in (o, o, 2)[: 2 + attention]]
        for i, o in pairwise(sizes)
    ]

    def batch():
        sources, targets = rng.integers(nodes, size=(2, edges))
        shares = (1 / np.bincount(targets)[targets, None]).astype(np.float32)
        labels = rng.integers(CLASSES, size=nodes)
        return dense.normal(rng, nodes, sizes[0]), sources, targets, shares, labels

    head = dense.dense_weights(rng, (sizes[-1], CLASSES))
    return (layers, head), [batch() for _ in range(dense.BATCHES)]


def in_dezero(weights):
    import dezero
    import dezero.functions as F

    model = dezero.Model()
    model.layers = [[dense.dezero_mlp([W], None).l0 for W in layer] for layer in weights[0]]
    model.head = dense.dezero_mlp(weights[1], None)

    def loss_of(h, sources, targets, shares, labels):
        for own, message, *attention in model.layers:
            if attention:
                a = attention[0](h)
                scores = F.leaky_relu(a[:, 0][sources] + a[:, 1][targets], 0.2)
                shares = F.segment_softmax(scores, targets, len(h))[:, None]
            h = F.relu(own(h) + F.segment_sum(message(h)[sources] * shares, targets, len(h)))
        return F.softmax_cross_entropy(model.head(h), labels)

    return model, loss_of


def in_torch(weights):
    """With `index_select` and `index_add_`, which are quicker than indexing and `scatter_add_`."""
    import torch
    from torch import nn
    from torch.nn import functional as F

    model = nn.Module()
    model.layers = nn.ModuleList(
        nn.ModuleList(dense.torch_mlp([W], nn.Identity)[0] for W in layer) for layer in weights[0]
    )
    model.head = dense.torch_mlp(weights[1], nn.Identity)

    def segment_sum(x, ids, count):
        return x.new_zeros(count, *x.shape[1:]).index_add_(0, ids, x)

    def segment_softmax(x, ids, count):
        top = x.new_full((count,), -torch.inf).scatter_reduce_(0, ids, x.detach(), "amax")
        e = (x - top.index_select(0, ids)).exp()
        return e / segment_sum(e, ids, count).index_select(0, ids)

    def loss_of(h, sources, targets, shares, labels):
        for own, message, *attention in model.layers:
            if attention:
                a = attention[0](h)
                scores = a[:, 0].index_select(0, sources) + a[:, 1].index_select(0, targets)
                shares = segment_softmax(F.leaky_relu(scores, 0.2), targets, len(h))[:, None]
            messages = message(h).index_select(0, sources) * shares
            h = F.relu(own(h) + segment_sum(messages, targets, len(h)))
        return F.cross_entropy(model.head(h), labels)

    return model, loss_of
