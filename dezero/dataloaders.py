"""Loaders, which cut a dataset into batches."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.datasets.dataset import Dataset
from dezero.transforms import Transform, batched

Batch = tuple[Array, Array]


class DataLoader:
    """Yields batches `(x, t)`. Each `for` loop is a whole epoch, independent of any other.

    Args:
        dataset: Anything with `len` whose items are `(x, t)`.
        batch_size: Samples in a batch; the last may have fewer.
        shuffle: Draw a new order for each epoch, with one `np.random.permutation`.
        gpu: Yield CuPy arrays.
        drop_last: Leave out a last batch that is short.

    Attributes:
        index: The order of the latest epoch.
        iteration: How many of its batches have been yielded.
    """

    _max_iter: int | None = None

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        shuffle: bool = True,
        gpu: bool = False,
        drop_last: bool = False,
    ) -> None:
        if not isinstance(batch_size, int | np.integer) or batch_size < 1:
            name = type(self).__name__
            raise ValueError(f"{name}: batch_size must be a positive integer, not {batch_size!r}")
        self.dataset, self.batch_size = dataset, batch_size
        self.shuffle, self.gpu, self.drop_last = shuffle, gpu, drop_last
        self.data_size = len(dataset)
        self.reset()

    @property
    def max_iter(self) -> int:
        """The number of batches in an epoch. Assign a smaller one to cut epochs short."""
        whole, rest = divmod(self.data_size, self.batch_size)
        count = int(whole + (rest > 0 and not self.drop_last))
        return count if self._max_iter is None else min(count, self._max_iter)

    @max_iter.setter
    def max_iter(self, count: int) -> None:
        self._max_iter = count

    def __len__(self) -> int:
        return self.max_iter

    def reset(self) -> None:
        """Draw the order of the next epoch, and go back to its start."""
        self.iteration = 0
        self.index = (
            np.random.permutation(self.data_size) if self.shuffle else np.arange(self.data_size)
        )
        self._claimed = False  # Has a loop or next() begun on this order?

    def get_state(self) -> dict[str, Any]:
        """The position in the data: the array `index` and the integer `iteration`."""
        return {"index": self.index.copy(), "iteration": self.iteration}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Make the next loop go on from where `get_state` was called, with no random draw."""
        index, iteration = np.array(state["index"]), int(state["iteration"])
        if index.shape != self.index.shape or not 0 <= iteration <= self.max_iter:
            raise ValueError(
                f"{type(self).__name__}: batch {iteration} of {index.size} samples is no position "
                f"in {self.max_iter} batches of {self.index.size} samples"
            )
        self.index, self.iteration, self._claimed = index, iteration, False

    def __iter__(self) -> Iterator[Batch]:
        if type(self).__next__ is not DataLoader.__next__:  # how the book extends a loader
            return self
        # As in the book, an epoch's order is drawn when the one before it ends, so that seeded
        # scripts print the same numbers. A loop that finds that order taken draws its own.
        if self._claimed:
            self.reset()
        self._claimed = True
        return self._epoch(self.index, self.iteration)

    def _epoch(self, order: Array, start: int) -> Iterator[Batch]:
        for iteration in range(start, self.max_iter):
            batch = self._batch(order, iteration)
            if self.index is order:
                self.iteration = iteration + 1
            yield batch
        if self.index is order:
            self.reset()

    def __next__(self) -> Batch:
        if self.iteration >= self.max_iter:
            self.reset()
            raise StopIteration
        self.iteration, self._claimed = self.iteration + 1, True
        return self._batch(self.index, self.iteration - 1)

    def next(self) -> Batch:
        """The next batch, outside any `for` loop. Raises StopIteration between epochs."""
        return next(self)

    def _indices(self, order: Array, iteration: int) -> Array:
        return order[iteration * self.batch_size : (iteration + 1) * self.batch_size]

    def _batch(self, order: Array, iteration: int) -> Batch:
        x, t = _fetch(self.dataset, self._indices(order, iteration))
        if not self.gpu:
            return x, t
        return cuda.as_cupy(x), None if t is None else cuda.as_cupy(t)

    def to_cpu(self) -> None:
        """Yield NumPy arrays from now on."""
        self.gpu = False

    def to_gpu(self) -> None:
        """Yield CuPy arrays from now on."""
        self.gpu = True


class SeqDataLoader(DataLoader):
    """Cuts one long sequence into `batch_size` streams, and yields a step of each at a time.

    Row `i` of batch `k` is item `(i * (size // batch_size) + k) % size`.
    """

    def __init__(self, dataset: Any, batch_size: int, gpu: bool = False) -> None:
        super().__init__(dataset, batch_size, shuffle=False, gpu=gpu)
        if batch_size > self.data_size:
            raise ValueError(
                f"SeqDataLoader: {self.data_size} samples are too few for {batch_size} streams"
            )

    def _indices(self, order: Array, iteration: int) -> Array:
        starts = np.arange(self.batch_size) * (self.data_size // self.batch_size)
        return (starts + iteration) % self.data_size


def _fetch(dataset: Any, indices: Array) -> Batch:
    if getattr(type(dataset), "__getitem__", None) is Dataset.__getitem__:
        x = _in_one_piece(dataset.data, dataset.transform)
        t = _in_one_piece(dataset.label, dataset.target_transform)
        if x is not None:
            samples = x(dataset.data[indices])
            if dataset.label is None:
                return samples, None
            if t is not None:
                return samples, t(dataset.label[indices])
            labels = [dataset.target_transform(dataset.label[i]) for i in indices.tolist()]
            return samples, _stack(labels, indices)
    items = [dataset[i] for i in indices.tolist()]
    if hasattr(items[0], "shape") and items[0].shape[:1] != (2,):
        raise TypeError(
            f"DataLoader: an item must be a pair (x, t), not an array of shape {items[0].shape}. "
            "For arrays of samples and labels, pass datasets.ArrayDataset(x, t)"
        )
    xs, ts = [item[0] for item in items], [item[1] for item in items]
    return _stack(xs, indices), None if ts[0] is None else _stack(ts, indices)


def _in_one_piece(values: Any, transform: Transform) -> Transform | None:
    """The transform of a whole batch, if `values` is an array from which to cut one."""
    numeric = (
        isinstance(values, np.ndarray) or cuda.is_cupy(values)
    ) and values.dtype.kind in "fiub"
    return batched(transform) if numeric else None


def _stack(samples: list[Any], indices: Array) -> Array:
    try:
        return cuda.get_array_module(samples[0]).array(samples)
    except ValueError:
        shapes = {np.shape(x): i for i, x in zip(indices.tolist(), samples, strict=True)}
        if len(shapes) == 1:
            raise
        found = " and ".join(f"item {i} has {shape}" for shape, i in list(shapes.items())[:2])
        raise ValueError(
            f"DataLoader: a batch needs one shape, but {found}. Resize or pad in a transform"
        ) from None
