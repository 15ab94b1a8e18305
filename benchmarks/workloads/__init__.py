"""The workloads, each at its listed size, at a nearby one and, for a GPU, at a large one.

A workload's module has four functions. `make(**sizes)` gives `(weights, batches)` as NumPy
arrays, which every framework gets alike. `in_dezero`, `in_torch` and `in_jax` take the weights
and give `(model, loss_of)`; frameworks.py builds the training step from those. The large ones add
`multiplications(**sizes)`, the number that the matrix products of one step need.
"""

import importlib
from typing import NamedTuple


class Workload(NamedTuple):
    kind: str
    optimizer: str
    lr: float
    sizes: dict

    @property
    def module(self):
        return importlib.import_module(f"{__name__}.{self.kind}")


WORKLOADS = {
    "scalar": Workload("rosenbrock", "sgd", 1e-3, {"listed": {}, "nearby": {"start": (-1.0, 0.5)}}),
    "mlp_small": Workload(
        "mlp",
        "sgd",
        0.1,
        {
            "listed": {"sizes": (2, 10, 3), "batch": 30},
            "nearby": {"sizes": (4, 17, 5), "batch": 45},
        },
    ),
    "mlp_wide": Workload(
        "mlp",
        "adam",
        1e-4,
        {
            "listed": {"sizes": (784, 1000, 1000, 10), "batch": 100},
            "nearby": {"sizes": (640, 1152, 896, 12), "batch": 128},
            "large": {"sizes": (4096, 8192, 8192, 1000), "batch": 4096},
        },
    ),
    "cnn": Workload(
        "cnn",
        "adam",
        1e-4,
        {
            "listed": {"image": (1, 28, 28), "channels": (32, 64), "hidden": 128, "batch": 64},
            "nearby": {"image": (3, 32, 32), "channels": (24, 56), "hidden": 100, "batch": 50},
            "large": {"image": (3, 64, 64), "channels": (128, 256), "hidden": 512, "batch": 512},
        },
    ),
    "lstm": Workload(
        "lstm",
        "adam",
        1e-3,
        {
            "listed": {"features": 1, "hidden": 100, "steps": 30, "batch": 30},
            "nearby": {"features": 8, "hidden": 128, "steps": 25, "batch": 36},
        },
    ),
    "pinn": Workload(
        "pinn",
        "adam",
        1e-3,
        {
            "listed": {"sizes": (1, 32, 32, 32, 1), "points": 256},
            "nearby": {"sizes": (1, 40, 40, 40, 1), "points": 200},
        },
    ),
    "gpt": Workload(
        "gpt",
        "adam",
        1e-4,
        {
            "listed": {"layers": 2, "width": 128, "heads": 4, "ids": (16, 64), "vocabulary": 65},
            "nearby": {"layers": 3, "width": 120, "heads": 5, "ids": (10, 90), "vocabulary": 100},
            "large": {"layers": 6, "width": 768, "heads": 12, "ids": (16, 512), "vocabulary": 8192},
        },
    ),
}
