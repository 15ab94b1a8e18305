"""Turns data, in the forms that users have it, into batches on the model's device."""

import copy
import itertools
import os
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from dezero import cuda, trees
from dezero.core.variable import Variable
from dezero.dataloaders import Batch, DataLoader, WeightedSampler, reading
from dezero.dataloaders.loader import to_gpu
from dezero.datasets import ArrayDataset
from dezero.distributed import ShardedLoader, size
from dezero.distributed.weights import on_gpu
from dezero.training.inputs import Example, positional_counts, split


def is_array(x: Any) -> bool:
    """Arrays, Variables and data frames all have a shape; datasets have none."""
    return hasattr(x, "shape")


class Stream(DataLoader):
    """An iterable of batches, or a function that returns one, with a loader's place in an epoch.

    To resume, it starts the epoch again from the same random state, and skips what was used.
    """

    def __init__(self, source: Any) -> None:
        super().__init__((), 1, shuffle=False)
        self.source, self.start = source, None

    def __len__(self) -> int:
        """0 if the number of batches is not known."""
        try:
            return len(self.source)
        except TypeError:
            return 0

    def get_state(self) -> dict[str, Any]:
        return {"iteration": self.iteration, "start": self.start if self.iteration else None}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.iteration, self.start = state["iteration"], state["start"]

    def __iter__(self) -> Iterator[Batch]:
        now: Any = reading.get_states()
        if self.iteration and self.start is not None:
            reading.set_states(self.start)
        else:
            self.start = now
        source = iter(self.source if isinstance(self.source, Iterable) else self.source())
        if self.iteration:
            skipped = sum(1 for _ in itertools.islice(source, self.iteration))
            reading.set_states(now)
            if skipped < self.iteration:
                raise ValueError(f"the run had used {self.iteration} batches, and has {skipped}")
        for batch in source:
            self.iteration += 1
            yield batch
        if not self.iteration:
            raise ValueError("there is no batch: the iterable is empty, or has been used up")
        self.iteration = 0


def _from_other_library(x: Any) -> Any:
    ours = isinstance(x, Variable | np.generic) or cuda.is_cupy(x)
    return np.asarray(x) if hasattr(x, "__array__") and not ours else x


def as_loader(
    caller: str, data: Any, batch_size: int | None, default_size: int, shuffle: bool
) -> DataLoader:
    """A DataLoader as it is, or one over a dataset, over arrays or over other batches."""
    if isinstance(data, list) and len(data) == 2 and is_array(data[0]):
        data = tuple(data)
    if isinstance(data, list | tuple) and batch_size is None and _are_batches(data):
        return Stream(data)
    batch_size = default_size if batch_size is None else batch_size
    if isinstance(data, tuple | Mapping) and data:
        data = _over_arrays(caller, data, batch_size, shuffle)
    elif not isinstance(data, DataLoader):
        refused = is_array(data) or isinstance(data, str | bytes | os.PathLike | Mapping | type)
        if refused or not (
            hasattr(data, "__getitem__") or isinstance(data, Iterable) or callable(data)
        ):
            raise TypeError(
                f"{caller}: data must be a Dataset, a DataLoader, a pair of arrays (x, t) or an "
                f"iterable of batches, not {type(data).__name__}"
            )
        if not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
            return Stream(data)
        data = DataLoader(data, batch_size, shuffle)
    if not len(data) and not isinstance(data, Stream):
        raise ValueError(
            f"{caller}: there is no batch: the data has {len(data.index)} samples"
            + (f", and drop_last wants {data.batch_size}" if data.drop_last else "")
        )
    return data


def _are_batches(entries: Any) -> bool:
    """A list may hold samples or batches. In a batch, all arrays share their first axis."""

    def is_batch(entry: Any) -> bool:
        shapes: list[Any] = [getattr(x, "shape", ()) for x in trees.leaves(entry)]
        if not trees.is_node(entry) or len(shapes) < 2 or not all(shapes):
            return False
        return len({shape[0] for shape in shapes}) == 1 and max(map(len, shapes)) > 1

    if not entries or not all(map(is_batch, entries)):
        return False
    first = trees.leaves(entries[0])[0]
    return not (first.ndim == 3 and len(first) in (1, 3))  # one image (C, H, W)


def _over_arrays(caller: str, data: Any, batch_size: int, shuffle: bool) -> DataLoader:
    def is_column(x: Any) -> bool:
        return isinstance(x, list) or (type(x) is tuple and not any(map(is_array, x[:1])))

    def as_columns(x: Any) -> Any:
        return cuda.as_numpy(x) if is_column(x) else trees.map_leaves(cuda.as_numpy, x, (list,))

    gpu = any(cuda.get_array_module(x) is not np for x in trees.leaves(data, (list,)))
    data = trees.with_children(data, [as_columns(x) for _, x in trees.children(data) or ()])
    match data:
        case tuple((x, t)) if is_array(x) and (t is None or is_array(t)):
            return DataLoader(ArrayDataset(x, t), batch_size, shuffle, gpu)
    lengths = [x.shape[:1] for x in trees.leaves(data)]
    if len(set(lengths)) != 1 or not lengths[0]:
        shapes = [x.shape for x in trees.leaves(data)]
        raise ValueError(f"{caller}: each array needs a row for each sample, but they are {shapes}")

    def rows(indices: list[int]) -> Batch:
        return trees.map_leaves(lambda x: x[indices], data)

    return DataLoader(range(*lengths[0]), batch_size, shuffle, gpu, collate=rows)


def in_order(loader: DataLoader) -> DataLoader:
    """A loader of all the same samples that draws no order. Only a WeightedSampler is dropped."""
    twin = copy.copy(loader)
    twin.shuffle = twin.drop_last = False
    if isinstance(twin.sampler, WeightedSampler):
        twin.sampler = None
    twin.reset()
    return twin


def sharded(loader: DataLoader) -> DataLoader:
    """Under MPI, a loader of this rank's part of each batch."""
    return loader if size() == 1 or isinstance(loader, ShardedLoader) else ShardedLoader.of(loader)


def batches(
    loader: DataLoader, model: Any, labelled: bool = True
) -> Generator[Example, None, None]:
    """The rest of an epoch. Close it, so that a loader's workers end."""
    gpu = hasattr(model, "params") and on_gpu(model)
    counts = positional_counts(model)
    loader._inputs = range(max(counts.start, 2), counts.stop)
    try:
        for batch in loader:
            if isinstance(loader, Stream) or loader.collate is not None:  # maybe PyTorch's tensors
                batch = trees.map_leaves(_from_other_library, batch)
            example = split(trees.map_leaves(to_gpu, batch) if gpu else batch, counts, labelled)
            if isinstance(loader, ShardedLoader):
                example = example._replace(samples=ShardedLoader.share or 0)
            yield example
    finally:
        loader._inputs = range(0)
