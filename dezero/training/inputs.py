"""Divides a batch into the model's arguments and the label."""

import dataclasses
import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from dezero import trees

LABEL_NAMES = ("label", "labels", "target", "targets", "t", "y")
"""In a dict or a dataclass, the first of these fields that is there holds the label."""


class Example(NamedTuple):
    """One batch. `samples` is how many of its samples count."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    t: Any
    samples: int


def positional_counts(model: Callable[..., Any]) -> range:
    """How many named inputs `model` can be given by position."""
    try:
        parameters = inspect.signature(getattr(model, "forward", model)).parameters.values()
    except (TypeError, ValueError):
        return range(1, 2)
    named = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return range(sum(p.default is p.empty for p in named), len(named) + 1)


def split(batch: Any, counts: range, labelled: bool) -> Example:
    """Divide a batch for a model that takes `counts` inputs. Unless `labelled`, t is optional."""
    x, t = batch, None
    if isinstance(batch, Mapping) or dataclasses.is_dataclass(batch):
        x = dict(trees.children(batch) or ())
        name = next((name for name in LABEL_NAMES if name in x), None)
        if name is None and labelled:
            raise TypeError(
                f"a batch has the fields {list(x)}, and none is named as a label: "
                f"{', '.join(LABEL_NAMES)}. Rename one, or make each item (inputs, label)"
            )
        t = x.pop(name, None)
    elif isinstance(batch, tuple | list):
        x = tuple(batch)
        if len(x) > 1 and (labelled or _ends_in_label(x, counts)):
            x, t = x[0] if len(x) == 2 else x[:-1], x[-1]
    args, kwargs = ((), dict(x)) if isinstance(x, Mapping) else (x, {})
    args = tuple(args) if isinstance(args, tuple) else (args,)
    # Several inputs may differ in length, as a graph's nodes and edges do. The label then tells.
    leaves = trees.leaves((t, x) if len(args) + len(kwargs) > 1 else (x, t), (list,))
    sized = [leaf for leaf in leaves if isinstance(leaf, list) or getattr(leaf, "ndim", 0) > 0]
    return Example(args, kwargs, t, len(sized[0]) if sized else 1)


def _ends_in_label(fields: tuple[Any, ...], counts: range) -> bool:
    """For `predict`: the last field is a label, unless the model cannot do without it."""
    if fields[-1] is None or isinstance(fields[0], tuple | Mapping):
        return True
    if len(fields) in counts[1:]:
        warnings.warn(
            f"predict: the last of the {len(fields)} fields is taken for the label, though the "
            "model could take it as an input. Leave the label out, or write (inputs, None) with "
            "the inputs in a tuple or a dict",
            stacklevel=5,
        )
    return len(fields) != counts.start
