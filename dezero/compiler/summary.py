"""The table of a model's layers that `Layer.summary` prints."""

from collections.abc import Iterator
from typing import Any

from dezero.compiler.spec import as_specs, dry_run
from dezero.core import trees
from dezero.core.dispatch import implements
from dezero.layers import Layer


@implements("summary")
def summary(model: Layer, *specs: Any) -> str:
    """Each layer's output shape and number of parameters, for inputs that `specs` describe."""
    layers = list(_layers(model, "", {id(model)}))
    shapes: dict[int, str] = {}

    def watch(layer: Layer) -> None:
        forward = layer.forward

        def watched(*args: Any, **options: Any) -> Any:
            result = forward(*args, **options)
            found = [str(y.shape) for y in trees.flatten(result)[0] if hasattr(y, "shape")]
            shapes[id(layer)] = ", ".join(found)
            return result

        vars(layer)["forward"] = watched  # the dry run takes it away again

    with dry_run(model, as_specs("summary", specs)) as call:
        for _, layer in layers:
            watch(layer)
        call()
        rows = [("Layer", "Type", "Output shape", "Parameters")]
        for name, layer in [*layers[1:], ("Total", model)]:
            rows.append((name, type(layer).__name__, shapes.get(id(layer), "-"), _count(layer)))
    a, b, c, d = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [f"{row[0]:{a}}  {row[1]:{b}}  {row[2]:{c}}  {row[3]:>{d}}" for row in rows]
    rule = "-" * len(lines[0])
    return "\n".join([lines[0], rule, *lines[1:-1], *[rule] * (len(lines) > 2), lines[-1]])


def _layers(layer: Layer, path: str, seen: set[int]) -> Iterator[tuple[str, Layer]]:
    yield path, layer
    for name, member in layer.named_members():
        if isinstance(member, Layer) and id(member) not in seen:
            seen.add(id(member))
            yield from _layers(member, f"{path}/{name}" if path else name, seen)


def _count(layer: Layer) -> str:
    """With a "+" if some weights would only be created in a later call."""
    params = list(layer.params())
    sizes = [param.size for param in params if param._data is not None]
    return f"{sum(sizes):,}" + "+" * (len(sizes) < len(params))
