"""The workloads' sizes, data and first weights, which every framework gets alike."""

from itertools import pairwise

import numpy as np


def scalar():
    """Rosenbrock's function on two 0-d float64 parameters, with SGD."""
    return {"kind": "rosenbrock", "start": (0.0, 2.0), "lr": 0.001}


def mlp(sizes, batch, optimizer, lr):
    """A ReLU network with cross-entropy. Weights are (in, out) and biases start at 0."""
    rng = np.random.default_rng(0)
    weights = [rng.standard_normal((i, o), np.float32) / i**0.5 for i, o in pairwise(sizes)]
    # Several batches with random labels, so that the loss does not vanish while it is timed.
    batches = [
        (rng.standard_normal((batch, sizes[0]), np.float32), rng.integers(sizes[-1], size=batch))
        for _ in range(64)
    ]
    return {"kind": "mlp", "weights": weights, "batches": batches, "optimizer": optimizer, "lr": lr}


WORKLOADS = {
    "scalar": scalar,
    "mlp_small": lambda: mlp((2, 10, 3), 30, "sgd", 0.1),
    "mlp_wide": lambda: mlp((784, 1000, 1000, 10), 100, "adam", 1e-4),
}
