"""Histograms. They are differentiable in the weights and the edges; a count has no derivative."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.errors import check_real
from dezero.core.variable import raw
from dezero.dtypes import as_float
from dezero.functions.arguments import as_inputs, on_device_of
from dezero.functions.linalg.matrices import raise_if_any
from dezero.kernels.indexing import scatter


@implements(np.histogram_bin_edges)
def _edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    """Edges that are neither given nor follow the data are a plain array."""
    if np.ndim(bins) == 1:
        edges = as_inputs(a, bins)[1]
        raise_if_any(raw(edges)[:-1] > raw(edges)[1:], "histogram: the edges must increase")
        return edges if edges is bins else raw(edges)
    a = as_float(as_inputs(a)[0])
    if isinstance(bins, str):
        bins = len(np.histogram_bin_edges(raw(a), bins, range, raw(weights))) - 1
    if operator.index(bins) < 1:
        raise ValueError(f"histogram: needs at least one bin, not {bins}")
    low, high = range if range is not None else (a.min(), a.max()) if a.size else (0, 1)
    if all(map(np.isscalar, (low, high))):
        return on_device_of(a, np.histogram_bin_edges(np.empty(0, a.dtype), bins, (low, high)))
    low, high = as_inputs(a, low, high)[1:]
    width = raw(high) - raw(low)
    raise_if_any(~np.isfinite(width) | (width < 0), "histogram: the range must be finite")
    margin = (width == 0).astype(width.dtype) / 2
    return np.linspace(low - margin, high + margin, bins + 1)


def _histogram(columns: Sequence[Any], edges: Sequence[Any], density: Any, weights: Any) -> Any:
    """Each axis gets one more bin at each end, for the samples outside, which is then cut off."""
    check_real("histogram", *columns)
    if weights is None:
        weights = np.ones_like(raw(columns[0]), np.intp)
    else:
        weights = as_inputs(columns[0], weights)[1]
    if any(x.shape != weights.shape for x in columns):
        shapes = [x.shape for x in columns]
        raise ValueError(f"histogram: the samples {shapes} and weights {weights.shape} differ")
    index = [
        np.searchsorted(raw(e), raw(x), side="right") - (x == e[-1])  # The last bin is closed.
        for x, e in zip(columns, edges, strict=True)
    ]
    counts = scatter(weights, tuple(len(e) + 1 for e in edges), *index)
    counts = counts[(slice(1, -1),) * len(edges)]
    if not density:
        return counts
    widths = [np.diff(e).reshape(-1, *[1] * i) for i, e in enumerate(reversed(edges))]
    return counts / math.prod(widths) / counts.sum()


@implements(np.histogram)
def _histogram_1d(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    edges = _edges(a, bins, range, weights)
    return _histogram(as_inputs(a), [edges], density, weights), edges


@implements(np.histogramdd)
def _histogram_nd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if isinstance(sample, list | tuple) and np.ndim(sample[0]):  # one vector for each axis
        columns = as_inputs(*sample)
    else:
        (rows,) = as_inputs(sample)
        columns = list(rows.T) if rows.ndim > 1 else [rows]
    bins = bins if np.iterable(bins) else [bins] * len(columns)
    ranges = [None] * len(columns) if range is None else range
    if not len(bins) == len(ranges) == len(columns):
        raise ValueError(f"histogram: needs bins and a range for each of {len(columns)} axes")
    edges = list(map(_edges, columns, bins, ranges))
    return as_float(_histogram(columns, edges, density, weights)), edges


@implements(np.histogram2d)
def _histogram_2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    bins = [bins, bins] if operator.length_hint(bins) > 2 else bins  # the edges of both axes
    counts, edges = _histogram_nd([x, y], bins, range, density, weights)
    return counts, *edges
