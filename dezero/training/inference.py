"""Runs a model over data in batches, in test mode and with no graph."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

import dezero.functions as F
from dezero import cuda
from dezero.core.config import no_grad, test_mode
from dezero.core.trees import flatten, unflatten
from dezero.core.variable import raw
from dezero.dataloaders import DataLoader
from dezero.distributed import total
from dezero.training.batches import as_loader, batches, in_order, is_array, sharded
from dezero.training.history import VALIDATION

Score = Callable[[Any, Any], Any]
Metrics = Mapping[str, Score] | Iterable[Score] | Score


def predict(model: Callable[..., Any], data: Any, batch_size: int = 256) -> Any:
    """The model's outputs for all samples, in the order of the data, as a NumPy array (N, ...).

    A model that returns a tuple or a dict gives a tuple or a dict of such arrays.

    >>> from dezero.models import MLP
    >>> predict(MLP((5, 3)), np.ones((1000, 2))).shape
    (1000, 3)

    Args:
        model: A Layer, or any function of a batch.
        data: An array (N, ...) or a list of samples; or what `fit` takes, whose labels are ignored.
        batch_size: Samples in a batch. A DataLoader keeps its own.
    """
    if isinstance(data, DataLoader):
        data = DataLoader(data.dataset, data.batch_size, False, data.gpu)
    elif is_array(data) or (isinstance(data, list) and data and not isinstance(data[0], tuple)):
        data = data, None
    outputs = []
    with no_grad(), test_mode():
        for x, _, _ in batches(as_loader("predict", data, batch_size, False), model):
            leaves, structure = flatten(model(x))
            outputs.append([cuda.as_numpy(y) for y in leaves])
            if wrong := [y.shape for y in outputs[-1] if y.shape[:1] != (len(x),)]:
                raise ValueError(f"predict: {len(x)} samples gave an output of shape {wrong[0]}")
    return unflatten(structure, map(np.concatenate, zip(*outputs, strict=True)))


def evaluate(
    model: Callable[..., Any],
    data: Any,
    loss: Score = F.softmax_cross_entropy,
    metrics: Metrics = (),
    batch_size: int = 256,
) -> dict[str, float]:
    """The mean over all samples of "loss" and of each metric. The arguments are those of `fit`.

    Under MPI the ranks share the work, so every rank calls it.
    """
    scores = {"loss": loss} | named_metrics(metrics)
    loader = sharded(in_order(as_loader("evaluate", data, batch_size, False)))
    sums = np.zeros(1 + len(scores))
    with no_grad(), test_mode():
        for x, t, samples in batches(loader, model):
            y = model(x)
            sums += weighted({name: score(y, t) for name, score in scores.items()}, samples)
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


def weighted(scores: Mapping[str, Any], samples: int) -> list[float]:
    """A batch's number of samples, then each of its mean scores times that."""
    row: list[float] = [samples]
    for name, score in scores.items():
        if score is None or getattr(score, "size", 1) != 1:
            found = "None" if score is None else f"shape {score.shape}"
            raise ValueError(f"the {name} must be one number, the batch's mean, not {found}")
        value = raw(score).item() if is_array(score) else score
        row.append(samples * value if samples else 0.0)
    return row


def means(names: Iterable[str], sums: Any) -> dict[str, float]:
    """From the sum of `weighted` rows to the mean of each score."""
    return dict(zip(names, (sums[1:] / sums[0]).tolist(), strict=True))
