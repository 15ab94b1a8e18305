"""The workloads, each at its listed size, at a nearby one and, for a GPU, at a large one.

In a workload's module, `make(**sizes)` gives `(weights, batches)` as NumPy
arrays, which every framework gets alike. `in_dezero`, `in_torch` and `in_jax` take the weights
and give `(model, loss_of)`; frameworks.py builds the step from those. Some add
`multiplications(**sizes)`, the number that the matrix products of one step need.
"""

import importlib
from typing import NamedTuple


class Workload(NamedTuple):
    kind: str
    optimizer: str | None  # None for inference
    lr: float
    sizes: dict
    peers: tuple[str, ...] = ("torch", "torch.compile", "jax")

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
        peers=("torch", "jax"),  # torch.compile has no second derivatives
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
    "sequence": Workload(
        "sequence",
        "adam",
        1e-3,
        {
            "listed": {"sizes": (64, 128, 128), "directions": 2, "steps": 50, "batch": 32},
            "nearby": {"sizes": (100, 300), "directions": 1, "steps": 70, "batch": 20},
        },
        peers=("torch",),  # torch.compile leaves nn.LSTM as it is
    ),
    "unet": Workload(
        "unet",
        "adam",
        1e-4,
        {
            "listed": {"image": (3, 64, 64), "channels": (16, 32, 64), "classes": 4, "batch": 8},
            "nearby": {
                "image": (1, 96, 80),
                "channels": (24, 40, 80, 96),
                "classes": 2,
                "batch": 3,
            },
        },
        peers=("torch", "torch.compile"),
    ),
    "graph": Workload(
        "graph",
        "adam",
        1e-3,
        {
            "listed": {"nodes": 5000, "edges": 50_000, "sizes": (32, 64, 64), "attention": False},
            "nearby": {
                "nodes": 3000,
                "edges": 20_000,
                "sizes": (50, 40, 40, 40),
                "attention": True,
            },
        },
        peers=("torch", "torch.compile"),
    ),
    "resnet_train": Workload(
        "images",
        "adamw",
        1e-5,
        {
            "listed": {"network": "resnet18", "image": (128, 128), "batch": 16},
            "nearby": {"network": "resnet18", "image": (112, 144), "batch": 20, "width": 0.875},
            "large": {"network": "resnet50", "image": (224, 224), "batch": 64},
        },
        peers=("torch", "torch.compile"),
    ),
    "mobile_train": Workload(
        "images",
        "adamw",
        1e-5,
        {
            "listed": {"network": "mobile", "image": (128, 128), "batch": 16},
            "nearby": {"network": "mobile", "image": (160, 144), "batch": 12, "width": 0.75},
        },
        peers=("torch", "torch.compile"),
    ),
    "gpt_train": Workload(
        "gpt",
        "adamw",
        1e-4,
        {
            "listed": {"layers": 6, "width": 384, "heads": 6, "ids": (4, 256), "vocabulary": 8192},
            "nearby": {"layers": 5, "width": 400, "heads": 5, "ids": (5, 200), "vocabulary": 7000},
        },
        peers=("torch", "torch.compile"),
    ),
    "resnet_infer": Workload(
        "images",
        None,
        0.0,
        {
            "listed": {"network": "resnet50", "image": (224, 224), "batch": 1},
            "nearby": {"network": "resnet50", "image": (200, 176), "batch": 2, "width": 0.875},
        },
        peers=("torch", "torch.compile", "onnxruntime"),
    ),
}
