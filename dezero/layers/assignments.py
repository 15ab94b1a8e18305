"""Notices an assignment by which a layer would lose a weight without a word."""

import sys
import warnings
from typing import Any

from dezero.core.variable import Parameter, Variable
from dezero.cuda import Array


def warn_if_not_trained(layer: object, name: str, value: Variable | Array) -> None:
    """Warn if `layer.name = value` looks like setting a weight, which only a Parameter can be."""
    if isinstance(value, Parameter):
        return
    frame: Any = sys._getframe(1)
    level = 2
    while frame.f_code.co_name == "__setattr__":  # subclasses may add theirs
        frame, level = frame.f_back, level + 1
    if isinstance(vars(layer).get(name), Parameter):
        problem = "was a Parameter, and is replaced by a value that is not one"
    elif frame.f_code.co_name == "__init__" and _computed_from_a_parameter(value):
        problem = "is computed from a Parameter only once, and is not a Parameter itself"
    else:
        return
    warnings.warn(
        f"{type(layer).__name__}.{name} {problem}, so it will not be trained, saved or loaded. "
        f"To change a weight's values, set its .data (layer.{name}.data -= ...). To make a new "
        "weight, write Parameter(array); for state that is only saved, Buffer(array). To use one "
        "weight in two forms, such as W and W.T, compute the second in forward.",
        stacklevel=level,
    )


def _computed_from_a_parameter(x: Any) -> bool:
    seen, pending = set(), [x]
    while pending:
        if isinstance(x := pending.pop(), Parameter):
            return True
        creator = getattr(x, "creator", None)
        if creator is not None and id(creator) not in seen:
            seen.add(id(creator))
            pending.extend(creator.inputs)
    return False
