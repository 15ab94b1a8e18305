"""Reads one batch, in the same way in the main process and in a worker.

Transforms draw from the global generators of `np.random` and `random`. A worker cannot know where
the batches before its own will leave those, so each batch has starting points of its own. An
epoch's first batch starts where the generators are. The others start from seeds that follow from
that state. A batch that draws gives the generators new seeds, and one that does not leaves them
alone.
"""

import hashlib
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.dataloaders.stacking import stack_field, stack_items
from dezero.datasets.dataset import Dataset, Subset
from dezero.dtypes import is_supported
from dezero.transforms import Transform, batched, may_draw

States = tuple[Any, Any]
"""For NumPy's and for Python's global generator: a state, a seed, or None to leave it alone."""


def get_states() -> States:
    """Where the global generators are."""
    return np.random.get_state(legacy=False), random.getstate()


def set_states(states: States) -> None:
    """Move the global generators."""
    numpy_state, python_state = states
    if numpy_state is not None:
        (np.random.seed if type(numpy_state) is int else np.random.set_state)(numpy_state)
    if python_state is not None:
        (random.seed if type(python_state) is int else random.setstate)(python_state)


def next_numbers() -> tuple[int, int]:
    """Draw a number of 32 bits from each generator."""
    return int(np.random.random() * 2**32), random.getrandbits(32)


def epoch_seeds(states: States) -> tuple[int, int]:
    """Seeds that follow from `states`, which is where the generators are, and where they stay."""
    seeds = next_numbers()
    set_states(states)
    return seeds


def batch_seeds(seeds: Any, iteration: int) -> States:
    """Where the generators start for a batch that is not its epoch's first."""
    digests = [hashlib.sha256(f"{seed} {iteration}".encode()).digest() for seed in seeds]
    return int.from_bytes(digests[0][:4]), int.from_bytes(digests[1][:4])


@dataclass
class Reader:
    """All that it takes to make a batch of some indices. Each worker gets a copy.

    Attributes:
        inputs: How many inputs the model takes, if that is known and more than one.
    """

    dataset: Any
    collate: Callable[[list[Any]], Any] | None
    inputs: range

    def may_draw(self) -> bool:
        """False if reading is known to draw no random numbers."""
        dataset, _ = self._source(np.arange(0))
        if self.collate is not None:
            return True
        if not _is_plain(dataset):
            return type(dataset) not in (list, tuple)
        stored = all(x is None or _is_array(x) for x in (dataset.data, dataset.label))
        return not stored or may_draw(dataset.transform) or may_draw(dataset.target_transform)

    def read_from(self, start: States, indices: Array) -> tuple[Any, States]:
        """The batch, and a new seed for each generator that it drew from."""
        set_states(start)
        untouched = next_numbers()
        set_states(start)
        batch = self.read(indices)
        pairs = zip(next_numbers(), untouched, strict=True)
        numpy_seed, python_seed = (new if new != old else None for new, old in pairs)
        return batch, (numpy_seed, python_seed)

    def read_here(self, start: States, indices: Array) -> tuple[Any, States]:
        """`read_from`, with the generators put back afterwards, as if a worker had done it."""
        saved = get_states()
        try:
            return self.read_from(start, indices)
        finally:
            set_states(saved)

    def read(self, indices: Array) -> Any:
        """The batch of the items at `indices`."""
        dataset, places = self._source(indices)
        numbers = indices.tolist()
        if self.collate is not None:
            return self.collate([self._item(i) for i in numbers])
        if _is_plain(dataset) and (x := _in_one_piece(dataset.data, dataset.transform)):
            samples = x(dataset.data[places])
            if dataset.label is None:
                return samples, None
            if t := _in_one_piece(dataset.label, dataset.target_transform):
                return samples, t(dataset.label[places])
            labels = [
                _naming(i, lambda place: dataset.target_transform(dataset.label[place]), place)
                for i, place in zip(numbers, places.tolist(), strict=True)
            ]
            return samples, stack_field(labels, numbers)
        return stack_items([self._item(i) for i in numbers], numbers, self.inputs)

    def _item(self, index: int) -> Any:
        return _naming(index, self.dataset.__getitem__, index)

    def _source(self, indices: Array) -> tuple[Any, Array]:
        """The dataset behind any subsets, and the places of `indices` in it."""
        dataset = self.dataset
        while type(dataset) is Subset:
            dataset, indices = dataset.dataset, dataset.indices[indices]
        return dataset, indices


ITEM_NOTE = "DataLoader: while reading item"


def _naming(index: int, read: Callable[[int], Any], place: int) -> Any:
    try:
        return read(place)
    except Exception as error:
        error.add_note(f"{ITEM_NOTE} {index}")
        raise


def _is_plain(dataset: Any) -> bool:
    return getattr(type(dataset), "__getitem__", None) is Dataset.__getitem__


def _is_array(values: Any) -> bool:
    return (isinstance(values, np.ndarray) or cuda.is_cupy(values)) and is_supported(values.dtype)


def _in_one_piece(values: Any, transform: Transform) -> Transform | None:
    """The transform of a whole batch, if `values` is an array from which to cut one."""
    return batched(transform) if _is_array(values) else None
