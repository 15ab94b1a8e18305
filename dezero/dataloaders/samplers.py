"""Samplers, which choose the items of an epoch."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.datasets.dataset import as_indices


class WeightedSampler:
    """Draws each item with a probability in proportion to its weight.

    >>> list(WeightedSampler([0, 5, 0]))
    [1, 1, 1]

    Args:
        weights: (N,), one for each item. `1 / np.bincount(labels)[labels]` balances the classes.
        count: The draws in an epoch; N by default.
        replace: Whether an item may come more than once in an epoch.
    """

    def __init__(self, weights: Any, count: int | None = None, replace: bool = True) -> None:
        self.weights = w = np.array(cuda.as_numpy(weights), np.float64)
        if w.ndim != 1 or not (np.isfinite(w).all() and (w >= 0).all() and w.any()):
            raise ValueError(
                "WeightedSampler: weights must be one finite number for each item, none negative "
                f"and not all 0, not {w}"
            )
        self.count, self.replace = len(w) if count is None else count, replace
        if not isinstance(self.count, int | np.integer) or self.count < 1:
            raise ValueError(f"WeightedSampler: count must be a positive integer, not {count!r}")
        if not replace and self.count > np.count_nonzero(w):
            raise ValueError(
                f"WeightedSampler: cannot draw {self.count} different items, as only "
                f"{np.count_nonzero(w)} have a weight"
            )

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[int]:
        w = self.weights / self.weights.max()
        return iter(np.random.choice(len(w), self.count, self.replace, w / w.sum()).tolist())


def draw_order(sampler: Any, size: int) -> Array:
    """One epoch's indices into a dataset of `size` items."""
    if isinstance(sampler, Iterator) or not hasattr(sampler, "__iter__"):
        raise TypeError(
            "DataLoader: the sampler must give its indices again in each epoch, as a list or a "
            f"WeightedSampler does and a {type(sampler).__name__} does not"
        )
    if isinstance(sampler, WeightedSampler) and len(sampler.weights) != size:
        raise ValueError(
            f"DataLoader: the sampler has {len(sampler.weights)} weights for {size} items. "
            "For a weight per class, pass weights[labels]"
        )
    return as_indices("DataLoader's sampler", list(sampler), size)
