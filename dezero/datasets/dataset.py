"""The base of the datasets, and parts of a dataset."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.dtypes import is_integer
from dezero.transforms import Transform, identity


class Dataset:
    """Subclass this and set `data`, and perhaps `label`, in `prepare`. An item is `(x, t)`.

    A slice, a list of indices or a mask gives a `Subset`.

    Args:
        train: Whether `prepare` should load the training part or the test part.
        transform: Applied to each `x`.
        target_transform: Applied to each `t`. Without labels, `t` is None.
    """

    def __init__(
        self,
        train: bool = True,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
    ) -> None:
        self.train = train
        self.transform = identity if transform is None else transform
        self.target_transform = identity if target_transform is None else target_transform
        self.data: Any = None
        self.label: Any = None
        self.prepare()

    def prepare(self) -> None:
        """Set `data` and `label`."""

    def __getitem__(self, index: Any) -> Any:
        if selects_many(index):
            return Subset(self, index)
        index = operator.index(index)
        x = self.transform(self.data[index])
        return x, None if self.label is None else self.target_transform(self.label[index])

    def __len__(self) -> int:
        if self.data is None:
            raise ValueError(f"{type(self).__name__} has no data: set self.data in prepare()")
        return len(self.data)


class ArrayDataset(Dataset):
    """A Dataset of arrays that are already in memory: `data` (N, ...) and `label` (N, ...)."""

    def __init__(
        self,
        data: Any,
        label: Any = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
    ) -> None:
        if label is not None and len(label) != len(data):
            raise ValueError(f"ArrayDataset: {len(data)} samples but {len(label)} labels")
        super().__init__(True, transform, target_transform)
        # pandas would look a number up among its row names or columns, not by position.
        self.data, self.label = (x.to_numpy() if hasattr(x, "iloc") else x for x in (data, label))


class Subset:
    """Some items of any dataset: those at `indices`, a slice, a list of integers or a mask.

    >>> list(Subset(["a", "b", "c"], [2, 0]))
    ['c', 'a']
    """

    def __init__(self, dataset: Any, indices: Any) -> None:
        self.dataset, self.indices = dataset, as_indices("Subset", indices, len(dataset))

    def __getitem__(self, index: Any) -> Any:
        if selects_many(index):
            return Subset(self.dataset, self.indices[as_indices("Subset", index, len(self))])
        return self.dataset[int(self.indices[index])]

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def data(self) -> Any:
        """A copy of these items' part of the dataset's `data`."""
        return self._part(self.dataset.data)

    @property
    def label(self) -> Any:
        """A copy of these items' part of the dataset's `label`."""
        return self._part(self.dataset.label)

    def _part(self, values: Any) -> Any:
        if hasattr(values, "shape"):
            return values[self.indices]
        return None if values is None else [values[i] for i in self.indices]


def random_split(dataset: Any, sizes: Sequence[float], seed: int | None = None) -> list[Subset]:
    """Deal the items out at random into parts, so that each item is in exactly one.

    >>> [len(part) for part in random_split(range(10), [0.75, 0.25])]
    [8, 2]

    Args:
        dataset: Anything with `len` and items.
        sizes: Counts that add up to the dataset's length, or fractions that add up to 1.
        seed: Gives the same parts in every run. Without it, NumPy's global generator draws them.
    """
    total, given = len(dataset), np.asarray(sizes)
    if given.ndim != 1 or not (given >= 0).all():
        raise ValueError(f"random_split: sizes must be a list such as [0.8, 0.2], not {sizes!r}")
    counts = given.astype(int)
    if math.isclose(given.sum(), 1, rel_tol=1e-6):
        counts = np.floor(given * total).astype(int)
        counts[np.flatnonzero(given)[: total - counts.sum()]] += 1
    elif (counts != given).any() or counts.sum() != total:
        raise ValueError(f"random_split: {sizes} add up neither to 1 nor to the {total} items")
    order = (np.random if seed is None else np.random.RandomState(seed)).permutation(total)
    return [Subset(dataset, part) for part in np.split(order, np.cumsum(counts)[:-1])]


def selects_many(index: Any) -> bool:
    """Whether `dataset[index]` asks for a Subset and not for an item."""
    return isinstance(index, slice | list | range) or getattr(index, "ndim", 0) > 0


def as_indices(caller: str, index: Any, size: int) -> Array:
    """A slice, integers or a mask, as positions from 0 to `size`."""
    if isinstance(index, slice):
        return np.arange(*index.indices(size))
    indices = np.asarray(cuda.as_numpy(index))
    if indices.dtype == bool and indices.shape == (size,):
        return np.flatnonzero(indices)
    if indices.ndim != 1 or (indices.size and not is_integer(indices.dtype)):
        raise TypeError(
            f"{caller}: needs a list of integers or a mask of {size} booleans, not "
            f"{indices.dtype} of shape {indices.shape}"
        )
    indices = indices.astype(np.int64)
    if (outside := indices[(indices < -size) | (indices >= size)]).size:
        raise IndexError(f"{caller}: there is no item {outside[0]} among {size}")
    return np.where(indices < 0, indices + size, indices)
