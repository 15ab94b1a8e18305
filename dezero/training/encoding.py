"""Splits nested data into JSON and a table of arrays, and joins them again. Nothing is pickled."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dezero import cuda
from dezero.core.variable import Parameter, Variable
from dezero.cuda import Array

_PLAIN = (type(None), bool, int, float, str)


def is_data(x: Any) -> bool:
    """Whether `x` is of a kind that `encode` takes, whatever it holds."""
    kinds = (*_PLAIN, list, tuple, dict, np.ndarray, np.generic, Variable)
    return isinstance(x, kinds) or cuda.is_cupy(x)


def encode(x: Any, path: str, arrays: dict[str, Array], names: Mapping[Parameter, str]) -> Any:
    """`x` for JSON. Its arrays go into `arrays`, and the Parameters in `names` become names."""

    def inner(item: Any, key: Any) -> Any:
        label = names.get(key, key) if isinstance(key, Parameter) else key
        return encode(item, f"{path}/{label}", arrays, names)

    if not is_data(x) or getattr(getattr(x, "dtype", None), "hasobject", False):
        kind = "an array of objects" if is_data(x) else f"a {type(x).__name__}"
        raise TypeError(
            f"save_checkpoint: {path} is {kind}, which only pickle could save. Use numbers, "
            "strings and arrays, in lists, tuples and dicts"
        )
    if isinstance(x, Variable):
        if isinstance(x, Parameter) and x in names:
            return {"$parameter": names[x]}
        return {"$variable": encode(x.data, path, arrays, names)}
    if hasattr(x, "dtype"):
        while path in arrays:
            path += "'"
        arrays[path] = x
        return {"$scalar" if isinstance(x, np.generic) else "$array": path}
    if isinstance(x, dict):
        if all(isinstance(key, str) and not key.startswith("$") for key in x):
            return {key: inner(item, key) for key, item in x.items()}
        return {"$items": [[inner(key, "key"), inner(item, key)] for key, item in x.items()]}
    if isinstance(x, list | tuple):
        items = [item if type(item) in _PLAIN else inner(item, i) for i, item in enumerate(x)]
        return items if isinstance(x, list) else {"$tuple": items}
    return x


def decode(node: Any, read: Callable[[str], Array], params: Mapping[str, Parameter]) -> Any:
    """What `encode` was given. `read` gives the array of a name."""
    match node:
        case list():
            return [decode(item, read, params) for item in node]
        case {"$array": name}:
            return read(name)
        case {"$scalar": name}:
            return cuda.as_numpy(read(name))[()]
        case {"$variable": data}:
            return Variable(decode(data, read, params))
        case {"$parameter": name}:
            if name not in params:
                raise ValueError(f"the optimizer had a Parameter {name}, which this one has not")
            return params[name]
        case {"$tuple": items}:
            return tuple(decode(items, read, params))
        case {"$items": items}:
            return dict(decode(items, read, params))
        case dict():
            return {key: decode(item, read, params) for key, item in node.items()}
    return node
