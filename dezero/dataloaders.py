"""Loaders, which cut a dataset into batches."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.datasets.dataset import Dataset, identity

Batch = tuple[Array, Array]


class DataLoader:
    """Yields batches `(x, t)`. Each `for` loop is a whole epoch, independent of any other.

    Args:
        dataset: Anything with `len` whose items are `(x, t)`.
        batch_size: Samples in a batch; the last may have fewer.
        shuffle: Draw a new order for each epoch, with one `np.random.permutation`.
        gpu: Yield CuPy arrays.
        drop_last: Leave out a last batch that is short.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        shuffle: bool = True,
        gpu: bool = False,
        drop_last: bool = False,
    ) -> None:
        if not isinstance(batch_size, int | np.integer) or batch_size < 1:
            raise ValueError(f"batch_size must be a positive integer, not {batch_size!r}")
        self.dataset, self.batch_size = dataset, batch_size
        self.shuffle, self.gpu, self.drop_last = shuffle, gpu, drop_last
        self.data_size = len(dataset)
        self.reset()

    @property
    def max_iter(self) -> int:
        """The number of batches in an epoch."""
        whole, rest = divmod(self.data_size, self.batch_size)
        return whole + (rest > 0 and not self.drop_last)

    def __len__(self) -> int:
        return self.max_iter

    def reset(self) -> None:
        """Draw the order of the next epoch, and go back to its start."""
        self.iteration = 0
        self.index = (
            np.random.permutation(self.data_size) if self.shuffle else np.arange(self.data_size)
        )
        self._claimed = False

    def __iter__(self) -> Iterator[Batch]:
        # As in the book, an epoch's order is drawn when the one before it ends, so that seeded
        # scripts print the same numbers. A loop that finds that order taken draws its own.
        if self._claimed or self.iteration:
            self.reset()
        self._claimed = True
        return self._epoch(self.index)

    def _epoch(self, order: Array) -> Iterator[Batch]:
        for iteration in range(self.max_iter):
            yield self._batch(order, iteration)
        if self.index is order:
            self.reset()

    def __next__(self) -> Batch:
        if self.iteration >= self.max_iter:
            self.reset()
            raise StopIteration
        self.iteration += 1
        return self._batch(self.index, self.iteration - 1)

    def next(self) -> Batch:
        """The next batch, outside any `for` loop. Raises StopIteration between epochs."""
        return next(self)

    def _batch(self, order: Array, iteration: int) -> Batch:
        start = iteration * self.batch_size
        x, t = _fetch(self.dataset, order[start : start + self.batch_size])
        if not self.gpu:
            return x, t
        return cuda.as_cupy(x), None if t is None else cuda.as_cupy(t)

    def to_cpu(self) -> None:
        """Yield NumPy arrays from now on."""
        self.gpu = False

    def to_gpu(self) -> None:
        """Yield CuPy arrays from now on."""
        self.gpu = True


def _fetch(dataset: Any, indices: Array) -> Batch:
    if (
        getattr(type(dataset), "__getitem__", None) is Dataset.__getitem__
        and dataset.transform is dataset.target_transform is identity
        and type(dataset.data) is type(dataset.label) is np.ndarray
    ):
        return dataset.data[indices], dataset.label[indices]
    items = [dataset[i] for i in indices.tolist()]
    x = np.array([item[0] for item in items])
    return x, None if items[0][1] is None else np.array([item[1] for item in items])
