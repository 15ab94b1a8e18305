"""The operations that transforms put at their edges."""

import numpy as np

import dezero
from tests.cases.case import Case, normal

CASES = [
    Case("grad", dezero.grad(lambda x, w: np.sum(np.sin(x * w))), normal(3), normal(3, seed=1)),
    Case(
        "vmap",
        dezero.vmap(lambda x, W: np.sin(x @ W), in_axes=(0, None)),
        normal(2, 3),
        normal(3, 2),
        reference=lambda x, W: np.sin(x @ W),
    ),
]
