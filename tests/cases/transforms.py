"""The operations that transforms put at their edges."""

import numpy as np

import dezero
from tests.cases.case import Case, normal

CASES = [
    Case("grad", dezero.grad(lambda x, w: np.sum(np.sin(x * w))), normal(3), normal(3, seed=1)),
]
