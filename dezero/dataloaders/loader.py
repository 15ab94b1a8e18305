"""The order of the batches, and the place in it."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from dezero import cuda, trees
from dezero.cuda import Array
from dezero.dataloaders import reading
from dezero.dataloaders.samplers import draw_order
from dezero.dataloaders.stacking import PadCollate
from dezero.dtypes import is_supported

MAX_WORKERS = 256

Batch = Any
"""An item's structure, usually `(x, t)`, with one more axis in front of each array."""


class DataLoader:
    """Yields batches `(x, t)`. Each `for` loop is a whole epoch, independent of any other.

    Args:
        dataset: Anything with `len` whose items are `(x, t)`, or other tuples, dicts or
            dataclasses. A batch has the structure of an item.
        batch_size: Samples in a batch; the last may have fewer.
        shuffle: Draw a new order for each epoch, with one `np.random.permutation`.
        gpu: Yield CuPy arrays.
        drop_last: Leave out a last batch that is short.
        collate: Makes a batch of a list of items, in place of stacking them: see `PadCollate`.
        sampler: Gives the indices of each epoch, in place of `shuffle`: see `WeightedSampler`.
        workers: How many processes read ahead of a `for` loop. The batches stay the same.

    Attributes:
        index: The order of the latest epoch.
        iteration: How many of its batches have been yielded.
    """

    _max_iter: int | None = None
    _failed: int | None = None  # the batch that `next` could not read
    _seeds: Any = None  # of the latest epoch, for its random transforms
    _seeded = True  # A run that was saved without seeds goes on drawing as it did before.
    _inputs = range(0)  # see `Reader.inputs`
    collate: Callable[[list[Any]], Any] | None = None
    sampler: Iterable[int] | None = None
    workers = 0

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        shuffle: bool = True,
        gpu: bool = False,
        drop_last: bool = False,
        *,
        collate: Callable[[list[Any]], Any] | None = None,
        sampler: Iterable[int] | None = None,
        workers: int = 0,
    ) -> None:
        name = type(self).__name__
        if not isinstance(batch_size, int | np.integer) or batch_size < 1:
            raise ValueError(f"{name}: batch_size must be a positive integer, not {batch_size!r}")
        if not isinstance(workers, int | np.integer) or not 0 <= workers <= MAX_WORKERS:
            raise ValueError(f"{name}: workers must be from 0 to {MAX_WORKERS}, not {workers!r}")
        if collate is not None and (not callable(collate) or collate is PadCollate):
            raise TypeError(
                f"{name}: collate is a function of a list of items, such as PadCollate(), "
                f"not {collate!r}"
            )
        self.dataset, self.batch_size = dataset, batch_size
        self.collate, self.sampler, self.workers = collate, sampler, workers
        self.shuffle, self.gpu, self.drop_last = shuffle, gpu, drop_last
        self.data_size = len(dataset)
        self.reset()

    @property
    def max_iter(self) -> int:
        """The number of batches in an epoch. Assign a smaller one to cut epochs short."""
        return self._count_batches(self.data_size if self.sampler is None else len(self.index))

    @max_iter.setter
    def max_iter(self, count: int) -> None:
        self._max_iter = count

    def _count_batches(self, samples: int) -> int:
        whole, rest = divmod(samples, self.batch_size)
        count = int(whole + (rest > 0 and not self.drop_last))
        return count if self._max_iter is None else min(count, self._max_iter)

    def __len__(self) -> int:
        return self.max_iter

    def reset(self) -> None:
        """Draw the order of the next epoch, and go back to its start."""
        self.iteration, self._seeds, size = 0, None, self.data_size
        if self.sampler is not None:
            self.index = draw_order(self.sampler, size)
        else:
            self.index = np.random.permutation(size) if self.shuffle else np.arange(size)
        self._claimed = False  # Has a loop or next() begun on this order?

    def get_state(self) -> dict[str, Any]:
        """The position in the data: `index`, `iteration`, and `seeds` for random transforms."""
        seeds = {"seeds": self._seeds} if self._seeded else {}
        return {"index": self.index.copy(), "iteration": self.iteration} | seeds

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Make the next loop go on from where `get_state` was called, with no random draw."""
        index, iteration = np.array(state["index"]), int(state["iteration"])
        fits = index.shape == self.index.shape or self.sampler is not None
        if not fits or not 0 <= iteration <= self._count_batches(len(index)):
            raise ValueError(
                f"{type(self).__name__}: batch {iteration} of {index.size} samples is no position "
                f"in {self.max_iter} batches of {self.index.size} samples"
            )
        self.index, self.iteration, self._claimed = index, iteration, False
        self._seeds = state.get("seeds")
        self._seeded = "seeds" in state

    def __iter__(self) -> Iterator[Batch]:
        if type(self).__next__ is not DataLoader.__next__:  # how the book extends a loader
            return self
        # As in the book, an epoch's order is drawn when the one before it ends, so that seeded
        # scripts print the same numbers. A loop that finds that order taken draws its own.
        if self._claimed:
            self.reset()
        self._claimed = True
        return self._epoch(self.index, range(self.iteration, self.max_iter), self._seeds)

    def _epoch(self, order: Array, iterations: range, seeds: Any) -> Iterator[Batch]:
        with closing(self._read(order, iterations, seeds, self.workers)) as batches:
            for iteration, batch in zip(iterations, batches, strict=False):
                if self.index is order:
                    self.iteration = iteration + 1
                yield self._deliver(batch, order, iteration)
        if self.index is order:
            self.reset()

    def _read(
        self, order: Array, iterations: range, seeds: Any, workers: int
    ) -> Generator[Batch, None, None]:
        """The batches with these numbers. reading.py explains the seeds."""
        reader = reading.Reader(self.dataset, self.collate, self._inputs)
        if not workers and not (self._seeded and reader.may_draw()):
            yield from (reader.read(self._indices(order, i)) for i in iterations)
            return
        self._seeded = True
        if seeds is None or iterations.start == 0:
            now = reading.get_states()
            seeds = self._epoch_seeds(now)
            if self.index is order:
                self._seeds = seeds
        tasks = (
            (self._batch_seeds(seeds, i) if i else now, self._indices(order, i)) for i in iterations
        )
        if workers:
            from dezero.dataloaders.workers import read_ahead

            results = read_ahead(reader, tasks, min(workers, len(iterations)))
        else:
            results = (reader.read_here(*task) for task in tasks)
        with closing(results):
            for batch, states in results:
                reading.set_states(states)
                yield batch

    def __next__(self) -> Batch:
        if self.iteration >= self.max_iter:
            self.reset()
            raise StopIteration
        self._claimed, place = True, self.iteration
        try:
            (batch,) = self._read(self.index, range(place, place + 1), self._seeds, workers=0)
        except Exception:
            # The next call tries the batch again, but only once: a program may skip broken files.
            self.iteration += self._failed == place
            self._failed = place
            raise
        self.iteration, self._failed = place + 1, None
        return self._deliver(batch, self.index, place)

    def next(self) -> Batch:
        """The next batch, outside any `for` loop. Raises StopIteration between epochs."""
        return next(self)

    def _indices(self, order: Array, iteration: int) -> Array:
        return order[iteration * self.batch_size : (iteration + 1) * self.batch_size]

    def _epoch_seeds(self, now: reading.States) -> Any:
        return reading.epoch_seeds(now)

    def _batch_seeds(self, seeds: Any, iteration: int) -> reading.States:
        return reading.batch_seeds(seeds, iteration)

    def _deliver(self, batch: Batch, order: Array, iteration: int) -> Batch:
        return trees.map_leaves(to_gpu, batch) if self.gpu else batch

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


def to_gpu(leaf: Any) -> Any:
    """An array of numbers moves to the GPU. Text, and whatever else a batch holds, stays."""
    is_numeric = hasattr(leaf, "dtype") and is_supported(leaf.dtype)
    return cuda.as_cupy(leaf) if is_numeric else leaf
