"""Joins items into a batch, which has their structure and one more axis in front of each array."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dezero import cuda, trees
from dezero.cuda import Array
from dezero.dtypes import is_float

Join = Callable[[list[Any], trees.Path], Array]
"""From what each item holds at one path to the batch's array."""


def collate(items: Sequence[Any]) -> Any:
    """Stack tuples, dicts or dataclasses leaf by leaf. A list of numbers is one leaf.

    >>> collate([{"ids": [1, 2], "label": 0}, {"ids": [3, 4], "label": 1}])["ids"].shape
    (2, 2)
    """
    return _stack_leaves(list(items), range(len(items)))


class PadCollate:
    """A `collate` for arrays of different sizes: each is filled at its end up to the largest.

    >>> items = [([5, 6, 7], [1, 1, 0]), ([8], [2])]
    >>> ids, lengths, tags = PadCollate(fill=(0, -1), lengths=True)(items)
    >>> ids.tolist(), lengths.tolist(), tags.tolist()
    ([[5, 6, 7], [8, 0, 0]], [3, 1], [[1, 1, 0], [2, -1, -1]])

    Args:
        fill: One number, or a tuple or dict with one for each field. A field that a dict leaves
            out gets 0. Booleans are filled with False, so an item's mask marks what is real.
        lengths: Add the length (N,) of each item's first sequence to the batch: to a dict as
            "lengths", and to a tuple in front of its last field, the label.
        multiple: Round the first axis of each array up to a multiple of this, so that a compiled
            step sees fewer shapes.
    """

    def __init__(self, fill: Any = 0, lengths: bool = False, multiple: int = 1) -> None:
        if not isinstance(multiple, int | np.integer) or multiple < 1:
            raise ValueError(f"PadCollate: multiple must be a positive integer, not {multiple!r}")
        self.fill, self.lengths, self.multiple = fill, lengths, multiple

    def __call__(self, items: Sequence[Any]) -> Any:
        lengths: list[Array] = []

        def join(samples: list[Any], path: trees.Path) -> Array:
            xp = cuda.get_array_module(samples[0])
            arrays = [xp.asarray(x) for x in samples]
            if len(axes := {x.ndim for x in arrays}) > 1:
                raise ValueError(f"PadCollate: the field {list(path)} has {sorted(axes)} axes")
            if axes == {0}:
                return xp.stack(arrays)
            lengths.append(xp.array([len(x) for x in arrays]))
            return self._pad(arrays, path)

        _check_fill(self.fill, items[0])
        batch = _join_leaves(list(items), range(len(items)), join)
        return _with_lengths(batch, lengths) if self.lengths else batch

    def _pad(self, arrays: list[Array], path: trees.Path) -> Array:
        longest, *rest = np.max([x.shape for x in arrays], axis=0).tolist()
        shape = len(arrays), longest + -longest % self.multiple, *rest
        # An empty list reads as float64, which must not spread to the ids beside it.
        dtype = np.result_type(*{x.dtype for x in arrays if x.size} or {arrays[0].dtype})
        fill = self.fill
        for key in path:
            if (children := trees.children(fill)) is not None:
                fill = dict(children).get(key, 0)
        held = np.array(False if dtype.name == "bool" else fill).astype(dtype)
        if not is_float(dtype) and dtype.name != "bool" and np.isreal(held) and held != fill:
            raise ValueError(f"PadCollate: the field {list(path)} is {dtype}, so has no {fill}")
        batch = cuda.get_array_module(arrays[0]).full(shape, held[()], dtype)
        for row, x in zip(batch, arrays, strict=True):
            row[tuple(map(slice, x.shape))] = x
        return batch


def _check_fill(fill: Any, item: Any) -> None:
    fills, fields = dict(trees.children(fill) or ()), dict(trees.children(item) or ())
    missing = isinstance(fill, tuple | list) and len(fills) < len(fields)
    if missing or not fills.keys() <= fields.keys():
        raise ValueError(f"PadCollate: fill is for the fields {list(fills)}, not {list(fields)}")
    for key, part in fills.items():
        _check_fill(part, fields[key])


def _with_lengths(batch: Any, lengths: list[Array]) -> Any:
    if not lengths:
        raise ValueError("PadCollate: lengths=True, but the items hold no sequence")
    if not trees.is_node(batch):
        return batch, lengths[0]
    if type(batch) is tuple:
        place = max(len(batch) - 1, 1)
        return *batch[:place], lengths[0], *batch[place:]
    if isinstance(batch, Mapping):
        return {**batch, "lengths": lengths[0]}
    raise TypeError(
        f"PadCollate: a {type(batch).__name__} has no room for lengths. Give it such a field"
    )


def stack_items(items: list[Any], indices: Sequence[int], inputs: range) -> Any:
    """What a loader does by default: `collate`, with the book's rules for a pair `(x, t)`.

    An `x` that is a tuple stays one if its length is in `inputs`: the model takes that many.
    """
    first = items[0]
    if getattr(first, "shape", ())[:1] == (2,) or (
        type(first) in (tuple, list) and len(first) == 2
    ):
        if uneven := [i for i, item in zip(indices, items, strict=True) if len(item) != 2]:
            raise ValueError(f"DataLoader: item {indices[0]} is a pair, but {uneven[0]} is not")
        xs, ts = ([item[k] for item in items] for k in range(2))
        apart = type(xs[0]) is tuple and len(xs[0]) in inputs
        return (_stack_leaves if apart else stack_field)(xs, indices), stack_field(ts, indices)
    if not trees.is_node(first):
        found = f"an array of shape {first.shape}" if hasattr(first, "shape") else repr(first)[:40]
        raise TypeError(
            f"DataLoader: an item must be a pair (x, t), a tuple or a dict, not {found}. "
            "For arrays of samples and labels, pass datasets.ArrayDataset(x, t)"
        )
    return _stack_leaves([tuple(item) if type(item) is list else item for item in items], indices)


def stack_field(samples: list[Any], indices: Sequence[int]) -> Any:
    """The x or the t of a batch. As in the book, a tuple of like parts there is one array."""
    if type(first := samples[0]) is tuple:
        nested = any(trees.is_node(x) and type(x) not in (tuple, list) for x in first)
        leaves = trees.contents(first)
        kinds = {(x.shape, x.dtype) if getattr(x, "shape", ()) else type(x) is str for x in leaves}
        sizes = {len(x) if type(x) in (tuple, list) else None for x in first}
        if not nested and len(kinds) <= 1 and len(sizes) <= 1:
            return _stack(samples, indices)
    return _stack_leaves(samples, indices)


def _stack_leaves(samples: list[Any], indices: Sequence[int]) -> Any:
    return _join_leaves(samples, indices, lambda leaves, path: _stack(leaves, indices))


def _join_leaves(
    samples: list[Any], indices: Sequence[int], join: Join, path: trees.Path = ()
) -> Any:
    first = samples[0]
    listed = isinstance(first, list) and not any(isinstance(x, Mapping) for x in first[:1])
    children = None if listed else trees.children(first)
    if children is None:
        return join(samples, path)
    parts = [dict(trees.children(sample) or ()) for sample in samples]
    for i, sample, part in zip(indices, samples, parts, strict=True):
        if part.keys() != parts[0].keys() or (first is None and sample is not None):
            raise ValueError(
                f"DataLoader: item {indices[0]} has the fields {list(parts[0])}, but item {i} has "
                f"{list(part) or repr(sample)[:40]}"
            )
    joined = [
        _join_leaves([part[key] for part in parts], indices, join, (*path, key))
        for key, _ in children
    ]
    return trees.with_children(first, joined)


def _stack(samples: list[Any], indices: Sequence[int]) -> Array:
    try:
        return cuda.get_array_module(samples[0]).array(samples)
    except ValueError:
        shapes = {np.shape(x): i for i, x in zip(indices, samples, strict=True)}
        if len(shapes) == 1:
            raise
        found = " and ".join(f"item {i} has {shape}" for shape, i in list(shapes.items())[:2])
        raise ValueError(
            f"DataLoader: a batch needs one shape, but {found}. Resize in a transform, or pass "
            "collate=PadCollate()"
        ) from None
