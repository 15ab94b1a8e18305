"""Each workload's training step in PyTorch, eager, with the fused Adam."""

import torch
from torch import nn


def rosenbrock(start, lr):
    x0, x1 = [torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in start]
    optimizer = torch.optim.SGD([x0, x1], lr)

    def step():
        loss = 100 * (x1 - x0**2) ** 2 + (1 - x0) ** 2
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step, [()]


def mlp(weights, batches, optimizer, lr):
    layers = []
    for W in weights:
        linear = nn.Linear(*W.shape)
        linear.weight.data = torch.tensor(W.T).contiguous()
        nn.init.zeros_(linear.bias)
        layers += [linear, nn.ReLU()]
    model = nn.Sequential(*layers[:-1])
    if optimizer == "adam":
        optimizer = torch.optim.Adam(model.parameters(), lr, fused=True)
    else:
        optimizer = torch.optim.SGD(model.parameters(), lr)

    def step(x, t):
        loss = nn.functional.cross_entropy(model(x), t)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step, [tuple(map(torch.tensor, batch)) for batch in batches]
