"""Checks on the arguments of optimizers, hooks and schedules."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

from dezero.core.variable import Parameter


def refuses_parameters(init: Callable[..., None]) -> Callable[..., None]:
    """Explain `SGD(model.params(), lr=0.1)`, of which Python says only that `lr` came twice."""

    @functools.wraps(init)
    def checked(self: Any, *args: Any, **options: Any) -> None:
        first = args[0] if args else options.get("params")
        listed = (
            isinstance(first, list | tuple) and first and isinstance(first[0], Parameter | dict)
        )
        if listed or isinstance(first, Iterator) or hasattr(first, "params"):
            name = type(self).__name__
            raise TypeError(f"{name} takes only its settings: write {name}(lr=...).setup(model)")
        init(self, *args, **options)

    return checked


def check_hyperparameters(owner: object, **below_one: bool) -> None:
    """Raise unless each named attribute is at least 0 and, where its flag is set, below 1."""
    for name, bounded in below_one.items():
        check_number(f"{type(owner).__name__}: {name}", getattr(owner, name), bounded)


def check_number(what: str, value: Any, below_one: bool) -> None:
    """Raise unless `value` is at least 0 and, if asked, below 1."""
    if not hasattr(value, "__float__"):
        raise TypeError(f"{what} must be one number, not {value!r}")
    if not 0 <= value < (1 if below_one else math.inf):
        limits = "in [0, 1)" if below_one else "finite and not negative"
        raise ValueError(f"{what} must be {limits}, not {value}")
