"""Turns data, in the forms that users have it, into batches on the model's device."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.dataloaders import DataLoader
from dezero.datasets import ArrayDataset
from dezero.distributed import ShardedLoader, size
from dezero.distributed.weights import on_gpu


def is_array(x: Any) -> bool:
    """Arrays, Variables and data frames all have a shape; datasets have none."""
    return hasattr(x, "shape")


def as_loader(caller: str, data: Any, batch_size: int, shuffle: bool) -> DataLoader:
    """A DataLoader as it is, or one over a dataset or a pair of arrays."""
    if isinstance(data, list) and len(data) == 2 and is_array(data[0]):
        data = tuple(data)
    if isinstance(data, tuple) and len(data) == 2:
        x, t = data
        gpu = cuda.get_array_module(x) is not np
        arrays = ArrayDataset(cuda.as_numpy(x), None if t is None else cuda.as_numpy(t))
        data = DataLoader(arrays, batch_size, shuffle, gpu)
    elif not isinstance(data, DataLoader):
        indexable = hasattr(data, "__len__") and hasattr(data, "__getitem__")
        if not indexable or is_array(data) or isinstance(data, str | dict | tuple):
            raise TypeError(
                f"{caller}: data must be a Dataset, a DataLoader or a pair of arrays (x, t), "
                f"not {type(data).__name__}"
            )
        data = DataLoader(data, batch_size, shuffle)
    if not len(data):
        raise ValueError(
            f"{caller}: there is no batch: the data has {data.data_size} samples"
            + (f", and drop_last wants {data.batch_size}" if data.drop_last else "")
        )
    return data


def in_order(loader: DataLoader) -> DataLoader:
    """A loader of all the same samples that draws no random numbers."""
    twin = copy.copy(loader)
    twin.shuffle = twin.drop_last = False
    twin.reset()
    return twin


def sharded(loader: DataLoader) -> DataLoader:
    """Under MPI, a loader of this rank's part of each batch."""
    return loader if size() == 1 or isinstance(loader, ShardedLoader) else ShardedLoader.of(loader)


def batches(loader: DataLoader, model: Any) -> Iterator[tuple[Array, Array, int]]:
    """The rest of an epoch: `x`, `t`, and how many of their samples count."""
    gpu = hasattr(model, "params") and on_gpu(model)
    for x, t in loader:
        if gpu:
            x, t = cuda.as_cupy(x), None if t is None else cuda.as_cupy(t)
        yield x, t, (loader.share or 0) if isinstance(loader, ShardedLoader) else len(x)
