"""Ways to draw a Parameter's values anew. Programs use this as `L.init`.

Each function keeps the Parameter's shape, dtype and device, draws from NumPy's global generator,
and returns the Parameter.

>>> import dezero.layers as L
>>> layer = L.Linear(300, in_size=200)
>>> round(float(L.init.he_normal(layer.W).data.std()), 2)  # sqrt(2 / 200)
0.1
"""

import math
from typing import Any

import numpy as np

from dezero import cuda
from dezero.core.variable import Variable
from dezero.dtypes import is_float

__all__ = [
    "constant", "fans", "he_normal", "he_uniform", "lecun_normal", "normal", "ones", "orthogonal",
    "truncated_normal", "uniform", "xavier_normal", "xavier_uniform", "zeros",
]  # fmt: skip


def _shape(param: Variable) -> tuple[int, ...]:
    if not isinstance(param, Variable):
        raise TypeError(f"init: needs a Parameter, such as layer.W, not {type(param).__name__}")
    if param._raw is None:
        raise ValueError(
            f"init: {param.name or 'the Parameter'} has no shape yet. Give its layer in_size or "
            "in_channels, or call the layer once"
        )
    return param.shape


def _fill(param: Variable, values: Any) -> Variable:
    if not is_float(param.dtype) and np.any(values % 1):
        raise TypeError(f"init: a Parameter of dtype {param.dtype} cannot hold fractions")
    array = np.asarray(values).astype(param.dtype, order="C")
    param.data = cuda.get_array_module(param).asarray(array)
    return param


def fans(param: Variable) -> tuple[int, int]:
    """How many inputs feed an output, and how many outputs an input feeds.

    A matrix is (in, out), as in `Linear`. More axes are (out, in, *kernel), as in `Conv2d`.
    """
    shape = _shape(param)
    if len(shape) < 2:
        raise ValueError(f"init: needs a matrix or filters, not the shape {shape}")
    fan_in, fan_out = shape if len(shape) == 2 else (shape[1], shape[0])
    taps = math.prod(shape[2:])
    return max(fan_in * taps, 1), max(fan_out * taps, 1)


def constant(param: Variable, value: float) -> Variable:
    """Every element is `value`."""
    values = np.full(_shape(param), value)
    return _fill(param, values)


def zeros(param: Variable) -> Variable:
    """Every element is 0."""
    return constant(param, 0)


def ones(param: Variable) -> Variable:
    """Every element is 1."""
    return constant(param, 1)


def uniform(param: Variable, low: float = 0.0, high: float = 1.0) -> Variable:
    """Uniform in [low, high)."""
    return _fill(param, np.random.uniform(low, high, _shape(param)))


def normal(param: Variable, mean: float = 0.0, std: float = 1.0) -> Variable:
    """Normal, with that mean and standard deviation."""
    return _fill(param, np.random.normal(mean, std, _shape(param)))


def truncated_normal(param: Variable, mean: float = 0.0, std: float = 1.0) -> Variable:
    """`normal`, where a value more than two `std` from the mean is drawn again."""
    values = np.random.randn(math.prod(_shape(param)))
    while (outside := abs(values) > 2).any():
        values[outside] = np.random.randn(outside.sum())
    return _fill(param, mean + std * values.reshape(param.shape))


def lecun_normal(param: Variable) -> Variable:
    """Normal with variance 1 / fan_in: what the layers start with."""
    return normal(param, std=math.sqrt(1 / fans(param)[0]))


def xavier_normal(param: Variable, gain: float = 1.0) -> Variable:
    """Normal with variance gain² * 2 / (fan_in + fan_out). Also named after Glorot."""
    return normal(param, std=gain * math.sqrt(2 / sum(fans(param))))


def xavier_uniform(param: Variable, gain: float = 1.0) -> Variable:
    """Uniform around 0, with the variance of `xavier_normal`."""
    limit = gain * math.sqrt(6 / sum(fans(param)))
    return uniform(param, -limit, limit)


def he_normal(param: Variable, slope: float = 0.0, mode: str = "fan_in") -> Variable:
    """Normal with variance 2 / fan_in, for a layer before a ReLU. Also named after Kaiming.

    Args:
        param: The weights.
        slope: That of a leaky ReLU, which divides the variance by 1 + slope².
        mode: "fan_out" keeps the size of the gradients rather than that of the values.
    """
    return normal(param, std=_he_deviation(param, slope, mode))


def he_uniform(param: Variable, slope: float = 0.0, mode: str = "fan_in") -> Variable:
    """Uniform around 0, with the variance of `he_normal`."""
    limit = math.sqrt(3) * _he_deviation(param, slope, mode)
    return uniform(param, -limit, limit)


def _he_deviation(param: Variable, slope: float, mode: str) -> float:
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f"init: mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return math.sqrt(2 / (1 + slope**2) / fans(param)[mode == "fan_out"])


def orthogonal(param: Variable, gain: float = 1.0) -> Variable:
    """`gain` times orthonormal rows, or columns if those are fewer. A filter counts as a row."""
    fans(param)
    rows, columns = len(param), math.prod(param.shape[1:])
    q, r = np.linalg.qr(np.random.randn(max(rows, columns), min(rows, columns)))
    q *= gain * np.sign(np.diag(r))  # without these signs, some matrices would never be drawn
    return _fill(param, (q if rows >= columns else q.T).reshape(param.shape))
