"""Runs a model over data in batches, in test mode and with no graph."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from typing import Any

import numpy as np

import dezero.functions as F
from dezero import cuda
from dezero.core.config import no_grad, test_mode
from dezero.core.variable import raw
from dezero.dataloaders import DataLoader, WeightedSampler
from dezero.distributed import total
from dezero.functions.networks.regression import with_counts
from dezero.training.batches import Stream, as_loader, batches, in_order, is_array, sharded
from dezero.training.history import VALIDATION
from dezero.trees import flatten, is_node, unflatten

BATCH_SIZE = 256

Score = Callable[[Any, Any], Any]
Metrics = Mapping[str, Score] | Iterable[Score] | Score


def predict(model: Callable[..., Any], data: Any, batch_size: int | None = None) -> Any:
    """The model's outputs for all samples, in the order of the data, as a NumPy array (N, ...).

    A model that returns a tuple or a dict gives a tuple or a dict of such arrays.

    >>> from dezero.models import MLP
    >>> predict(MLP((5, 3)), np.ones((1000, 2))).shape
    (1000, 3)

    Args:
        model: A Layer, or any function of a batch.
        data: An array (N, ...) or a list of samples; or what `fit` takes, whose labels are ignored.
        batch_size: Samples in a batch, 256 by default. A DataLoader keeps its own.
    """
    if is_array(data) or (isinstance(data, list) and data and _is_sample(data[0])):
        data = data, None
    loader = as_loader("predict", data, batch_size, BATCH_SIZE, False)
    if not isinstance(loader, Stream):
        options: dict[str, Any] = {"collate": loader.collate, "workers": loader.workers}
        sampler = None if isinstance(loader.sampler, WeightedSampler) else loader.sampler
        loader = DataLoader(
            loader.dataset, loader.batch_size, False, loader.gpu, sampler=sampler, **options
        )
    stacked = loader.collate is None and not isinstance(loader, Stream)
    outputs = []
    with no_grad(), test_mode(), closing(batches(loader, model, labelled=False)) as examples:
        for args, kwargs, _, samples in examples:
            leaves, structure = flatten(model(*args, **kwargs))
            outputs.append([cuda.as_numpy(y) for y in leaves])
            for y in outputs[-1]:
                if not y.ndim or (stacked and len(y) != samples):
                    raise ValueError(
                        f"predict: {samples} samples gave an output of shape {y.shape}"
                    )
    return unflatten(structure, map(_joined, zip(*outputs, strict=True)))


def _is_sample(entry: Any) -> bool:
    """An array or a list of numbers, as opposed to an item with fields."""
    return isinstance(entry, list) or not is_node(entry)


def _joined(parts: tuple[Any, ...]) -> Any:
    """Batches that were padded to different lengths are padded to the longest."""
    shape = np.max([y.shape for y in parts], axis=0)
    if all(y.shape[1:] == tuple(shape[1:]) for y in parts):
        return np.concatenate(parts)
    return np.concatenate(
        [np.pad(y, [(0, 0), *((0, n) for n in (shape - y.shape)[1:])]) for y in parts]
    )


def evaluate(
    model: Callable[..., Any],
    data: Any,
    loss: Score = F.softmax_cross_entropy,
    metrics: Metrics = (),
    batch_size: int | None = None,
) -> dict[str, float]:
    """The mean over all samples of "loss" and of each metric. The arguments are those of `fit`.

    Under MPI the ranks share the work, so every rank calls it.
    """
    scores = {"loss": loss} | named_metrics(metrics)
    loader = sharded(in_order(as_loader("evaluate", data, batch_size, BATCH_SIZE, False)))
    sums = np.zeros((2, len(scores)))
    with no_grad(), test_mode(), closing(batches(loader, model)) as examples:
        for args, kwargs, t, samples in examples:
            y = model(*args, **kwargs)
            sums += weighted({name: with_counts(f, y, t) for name, f in scores.items()}, samples)
    return means(scores, total(sums))


def named_metrics(metrics: Metrics) -> dict[str, Score]:
    """The metrics under their keys, or else under the names of the functions."""
    if isinstance(metrics, Mapping):
        pairs = list(metrics.items())
    else:
        listed = [metrics] if callable(metrics) or isinstance(metrics, str) else metrics
        pairs = [(getattr(f, "__name__", type(f).__name__), f) for f in listed]
    named: dict[str, Score] = {}
    for name, metric in pairs:
        if not callable(metric):
            raise TypeError(f"a metric is a function of (y, t), such as F.accuracy, not {metric!r}")
        if name in ("epoch", "loss", *named) or name.startswith(VALIDATION):
            raise ValueError(
                f"the metric name '{name}' is taken: give metrics as {{name: function}}"
            )
        named[name] = metric
    return named


def weighted(scores: Mapping[str, tuple[Any, list[Any]]], samples: int) -> Any:
    """From what `with_counts` gave for a batch, two rows: each score's sum, and its count.

    The count is that of the built-in losses in the score, if they agree. Else it is `samples`.
    """
    sums = np.zeros((2, len(scores)))
    for i, (name, (score, counts)) in enumerate(scores.items()):
        if score is None or getattr(score, "size", 1) != 1:
            found = "None" if score is None else f"shape {score.shape}"
            raise ValueError(f"the {name} must be one number, the batch's mean, not {found}")
        if samples:  # else the batch is a repeat, given to a rank for which none was left
            distinct = set(map(float, counts))
            count = distinct.pop() if len(distinct) == 1 else samples
            sums[:, i] = count * (raw(score).item() if is_array(score) else score), count
    return sums


def means(names: Iterable[str], sums: Any) -> dict[str, float]:
    """From the sum of `weighted` batches to the mean of each score; 0 if nothing counted."""
    totals, counts = sums
    return dict(zip(names, (totals / np.where(counts, counts, 1)).tolist(), strict=True))
