"""Datasets made from formulas."""

import numpy as np

from dezero.cuda import Array
from dezero.datasets.dataset import Dataset


def get_spiral(train: bool = True) -> tuple[Array, Array]:
    """Points (300, 2) on three spiral arms, and the arm (300,) of each.

    This seeds NumPy's global generator, as the losses printed in the book depend on that.
    """
    np.random.seed(1984 if train else 2020)
    arm, step = np.divmod(np.arange(300), 100)
    radius = step / 100
    angle = 4.0 * arm + 4.0 * radius + 0.2 * np.random.randn(300)
    x = np.stack([radius * np.sin(angle), radius * np.cos(angle)], axis=1).astype(np.float32)
    order = np.random.permutation(300)
    return x[order], arm[order]


class Spiral(Dataset):
    """The points of `get_spiral`: x is float32 (2,), and t is 0, 1 or 2."""

    def prepare(self) -> None:
        self.data, self.label = get_spiral(self.train)


class SinCurve(Dataset):
    """999 values (1,) of a noisy sine, or of a cosine for testing, each labelled with the next."""

    def prepare(self) -> None:
        x = np.linspace(0, 2 * np.pi, 1000)[:, None]
        noise = np.random.uniform(-0.05, 0.05, x.shape)  # drawn for both parts, as in the book
        y = np.sin(x) + noise if self.train else np.cos(x)
        self.data, self.label = y[:-1], y[1:]
