"""`np.pad`. Each mode is a function that makes one margin of one axis."""

from typing import Any

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.variable import Variable, as_input
from dezero.dtypes import is_differentiable, is_integer
from dezero.functions.arguments import as_inputs, cast, index_along, on_device_of
from dezero.functions.arrays.joining import concatenate

__all__ = ["pad"]

_STATISTICS: dict[str, Any] = {
    "mean": np.mean, "median": np.median, "maximum": np.max, "minimum": np.min,
}  # fmt: skip
_OPTIONS: dict[str, dict[str, Any]] = {
    "constant": {"constant_values": 0},
    "linear_ramp": {"end_values": 0},
    **{mode: {} for mode in ("empty", "edge", "wrap")},
    **{mode: {"reflect_type": "even"} for mode in ("reflect", "symmetric")},
    **{mode: {"stat_length": None} for mode in _STATISTICS},
}


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: str = "constant", **kwargs: Any) -> Variable:
    """`array` with margins, in any of the named modes of `np.pad` and with their options.

    >>> pad(np.array([1.0, 2.0, 3.0]), (2, 1), "reflect")
    variable([3. 2. 1. 2. 3. 2.])
    """
    x = as_input(array)
    if mode not in _OPTIONS:
        raise ValueError(f"pad: the mode must be one of {', '.join(_OPTIONS)}, not {mode!r}")
    if unknown := kwargs.keys() - _OPTIONS[mode].keys():
        raise ValueError(f"pad: mode {mode!r} takes no {', '.join(sorted(unknown))}")
    option = next(iter({**_OPTIONS[mode], **kwargs}.values()), 0)
    if mode in ("constant", "empty", "linear_ramp"):
        options = np.broadcast_to(cast(as_inputs(x, option)[1], x.dtype), (x.ndim, 2))
    else:
        options = np.broadcast_to(np.array(option, object), (x.ndim, 2))

    for axis, (before, after) in enumerate(_widths(pad_width, x.ndim)):
        if before or after:
            n = x.shape[axis]
            if not n and mode not in ("constant", "empty"):
                raise ValueError(f"pad: mode {mode!r} cannot extend the empty axis {axis}")
            left = _margin(x, axis, np.arange(-before, 0), mode, options[axis, 0])
            right = _margin(x, axis, np.arange(n, n + after), mode, options[axis, 1])
            x = concatenate([*left, x, *right], axis)
    return x


def _widths(pad_width: Any, ndim: int) -> list[list[int]]:
    if isinstance(pad_width, dict):
        by_axis, pad_width = pad_width, np.zeros((ndim, 2), int)
        for axis, width in by_axis.items():
            pad_width[axis] = width
    widths = np.asarray(pad_width)
    if not is_integer(widths.dtype) or (widths < 0).any():
        raise ValueError(f"pad: the widths must be integers from 0 up, not {pad_width}")
    return np.broadcast_to(widths, (ndim, 2)).tolist()


def _margin(x: Any, axis: int, places: Any, mode: str, option: Any) -> list[Any]:
    """The values at `places`, which all lie before `x` or all after it; none if there are none."""
    if not len(places):
        return []
    n, is_before = x.shape[axis], places[0] < 0
    if mode in ("constant", "empty"):
        y = option
    elif mode == "wrap":
        y = index_along(x, axis, on_device_of(x, places % n))
    elif mode in ("reflect", "symmetric") and n > 1:
        y = _mirrored(x, axis, places, mode, option)
    elif mode in _STATISTICS:
        length = n if option is None else min(option, n)
        if length < 1:
            raise ValueError(f"pad: stat_length must be at least 1, not {option}")
        part = index_along(x, axis, slice(length) if is_before else slice(n - length, n))
        y = _STATISTICS[mode](part, axis=axis, keepdims=True)
        y = y if is_differentiable(x.dtype) else np.rint(y)
    else:
        y = index_along(x, axis, slice(1) if is_before else slice(n - 1, n))
        if mode == "linear_ramp":
            distance = -places if is_before else places - (n - 1)
            y = y + (option - y) * _weights(x, axis, distance / len(places))
            y = y if is_differentiable(x.dtype) else np.floor(y)
    shape = (*x.shape[:axis], len(places), *x.shape[axis + 1 :])
    return [np.broadcast_to(cast(y, x.dtype), shape)]


def _mirrored(x: Any, axis: int, places: Any, mode: str, reflect_type: str) -> Any:
    if reflect_type not in ("even", "odd"):
        raise ValueError(f"pad: reflect_type must be 'even' or 'odd', not {reflect_type!r}")
    n, repeats_edge = x.shape[axis], int(mode == "symmetric")
    period = 2 * (n - 1 + repeats_edge)
    turns, phase = np.divmod(places, period)
    backward = phase >= n
    y = index_along(
        x, axis, on_device_of(x, np.where(backward, period - repeats_edge - phase, phase))
    )
    if reflect_type == "even":
        return y
    # Reflecting through the last point gives 2 last - y, and a period adds 2 (last - first).
    first, last = index_along(x, axis, slice(1)), index_along(x, axis, slice(n - 1, n))
    terms = [(y, 1 - 2 * backward), (last, 2 * (backward + turns)), (first, -2 * turns)]
    return sum(term * _weights(x, axis, weights) for term, weights in terms)


def _weights(x: Any, axis: int, weights: Any) -> Any:
    """One factor for each place along `axis`."""
    column = weights.reshape((-1,) + (1,) * (x.ndim - axis - 1))
    return on_device_of(x, column, x.dtype if is_differentiable(x.dtype) else None)
