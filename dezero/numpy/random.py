"""`numpy.random`, as `dezero.numpy` has it. It draws the same numbers as NumPy.

Samples have derivatives where they are moved and stretched copies of a standard one, or a
selection from an array.
"""

from functools import partial, wraps
from typing import Any

import numpy as np

from dezero.core.operators import ArrayLike
from dezero.numpy.wrapping import in_transform, stand_for, wrapped


def _shape(size: Any, *parameters: Any) -> Any:
    return np.broadcast_shapes(*map(np.shape, parameters), () if size is None else size) or None


def _normal(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return loc + scale * rng.standard_normal(_shape(size, loc, scale))


def _uniform(rng: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    return low + (high - low) * rng.random(_shape(size, low, high))


def _permutation(rng: Any, x: Any, axis: int = 0) -> Any:
    return np.take(x, rng.permutation(x.shape[axis]), axis)


def _shuffle(rng: Any, x: Any, axis: int = 0) -> None:
    """NumPy would swap rows by their views, which loses one of each pair."""
    x[...] = _permutation(rng, x, axis)


_VERSIONS: dict[str, Any] = {"normal": _normal, "uniform": _uniform, "permutation": _permutation}


def _shuffling(original: Any, version: Any) -> Any:
    """A list must be shuffled itself, and not an array that is made of it."""

    @wraps(original, updated=())
    def shuffle(*args: Any, **kwargs: Any) -> None:
        has_array = any(isinstance(x, ArrayLike) for x in (*args, *kwargs.values()))
        (version if has_array else original)(*args, **kwargs)

    return shuffle


class _Generator(np.random.Generator):
    """A generator made inside a transform, whose samples can take derivatives."""

    shuffle = _shuffling(np.random.Generator.shuffle, _shuffle)


for _name in vars(np.random.Generator):
    if not _name.startswith("_") and _name not in ("bit_generator", "shuffle", "spawn"):
        _method = wrapped(getattr(np.random.Generator, _name), _VERSIONS.get(_name))
        setattr(_Generator, _name, _method)


def default_rng(seed: Any = None) -> np.random.Generator:
    """`np.random.default_rng`."""
    rng = np.random.default_rng(seed)
    return _Generator(rng.bit_generator) if in_transform() and rng is not seed else rng


shuffle = _shuffling(np.random.shuffle, partial(_shuffle, np.random))
_globals = {getattr(np.random, name): partial(f, np.random) for name, f in _VERSIONS.items()}
stand_for(np.random, globals(), _globals)
