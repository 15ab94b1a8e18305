"""`export_onnx`: from a model and its Specs to a file."""

import hashlib
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dezero import trees
from dezero.compiler import Spec
from dezero.export.builder import Builder, Tensor, names_read
from dezero.export.recording import Recording, fingerprint
from dezero.export.translation import DependsOnBatch, Translation, declared, described
from dezero.layers import Layer
from dezero.utils.storage import PathLike, atomic_write, user_path

TRIAL_SIZES = (11, 13, 1031), (19, 23, 1033)
"""The batch sizes of the traces. The second set serves if a layer's size happens to equal one of
the first. The large one shows up code, such as `x[:100]`, that treats large batches differently."""

MAX_INLINE_BYTES = 2_000_000_000
"""An ONNX file holds at most 2 GiB. More weights than this go into a second file."""


def export_onnx(
    model: Callable[..., Any], /, *specs: Any, to_file: PathLike | None = None, **named_specs: Any
) -> Any:
    """A model or a function, as it runs in test mode, as an `onnx.ModelProto`.

    Args:
        model: It returns an array, or a tuple or a dict of them.
        specs: A `Spec(shape, dtype)` or an example array for each input. A None in a shape leaves
            the batch size open; each stands for the same number.
        to_file: Also write the model there.
        named_specs: The same, for inputs that go by keyword.

    Raises:
        CompileError: If an operation has no ONNX form. The message names its line.
    """
    if not callable(model):
        raise TypeError(f"export_onnx takes a model or a function, not {type(model).__name__}")
    given = [*specs, *named_specs.values()]
    for spec in given:
        if not (hasattr(spec, "shape") and hasattr(spec, "dtype")):
            raise TypeError(
                f"export_onnx: describe each input as Spec(shape, dtype), and give the file as "
                f"to_file=; got {spec!r}"
            )
        if tuple(spec.shape).count(None) > 1:
            raise ValueError(f"export_onnx: only the batch can be open, but {spec} has more Nones")
    inputs = [Spec(spec.shape, spec.dtype) for spec in given]
    names = _unique([*_parameter_names(model, len(specs)), *named_specs])

    def call(*xs: Any) -> Any:
        return model(*xs[: len(specs)], **dict(zip(named_specs, xs[len(specs) :], strict=True)))

    if not any(None in spec.shape for spec in inputs):
        g, graph = _build(model, call, names, inputs, (1, 1))
    else:
        try:
            g, graph = _build(model, call, names, inputs, TRIAL_SIZES[0])
        except DependsOnBatch:
            g, graph = _build(model, call, names, inputs, TRIAL_SIZES[1])
    return _finish(g, graph, to_file)


def _parameter_names(model: Any, count: int) -> list[str]:
    try:
        parameters = [*inspect.signature(getattr(model, "forward", model)).parameters.values()]
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return [names[i] if i < len(names) else f"input_{i}" for i in range(count)]


def _unique(names: Sequence[str]) -> list[str]:
    """Without colons, which the names inside the graph have, and without repeats."""
    found: list[str] = []
    for name in names:
        name = re.sub(r"\W", "_", name)
        while name in found or not name:
            name += "_"
        found.append(name)
    return found


def _build(
    model: Any, call: Any, names: list[str], specs: list[Spec], sizes: Sequence[int]
) -> tuple[Builder, Any]:
    g, programs = Builder(sizes), []
    arrays: dict[Any, Any] = {}
    recordings = [Recording(arrays) for _ in sizes]
    for size, recording in zip(sizes, recordings, strict=True):
        layouts = [(tuple(size if n is None else n for n in x.shape), x.dtype) for x in specs]
        programs.append(recording.run(model, call, layouts))
    rows = zip(*[program.inputs for program in programs], strict=True)
    inputs = list(map(described, names, rows))
    for x, spec in zip(inputs, specs, strict=True):
        if None in spec.shape and not g.batch:
            axis = spec.shape.index(None)
            g.batch = g.op("Shape", x, start=axis, end=axis + 1)
    params = model.named_params() if isinstance(model, Layer) else ()
    hints = {id(arrays.get(fingerprint(p.data))): name for name, p in params if p._raw is not None}
    ys = Translation(g, recordings[0].lines, hints).convert(programs, inputs)

    outputs, helper = [], g.onnx.helper
    wanted = _unique([*names, *map(_output_name, recordings[0].results)])[len(names) :]
    for y, name in zip(ys, wanted, strict=True):
        g.nodes.append(helper.make_node("Identity", [y.name], [name]))
        outputs.append(Tensor(name, y.shape, y.dtype))
    title = getattr(model, "__name__", type(model).__name__)
    ends = ([declared(g, x) for x in xs] for xs in (inputs, outputs))
    return g, helper.make_graph(g.take_needed(wanted), title, *ends)


def _output_name(path: trees.Path) -> str:
    return "_".join(map(str, path if path and isinstance(path[0], str) else ("output", *path)))


def _finish(g: Builder, graph: Any, path: PathLike | None) -> Any:
    onnx, used = g.onnx, names_read(graph.node)
    opsets = [onnx.helper.make_opsetid("", g.opset)]
    version = onnx.helper.find_min_ir_version_for(opsets)
    model = onnx.helper.make_model(
        graph, opset_imports=opsets, ir_version=version, producer_name="dezero"
    )
    constants = {name: array for name, array in g.constants.items() if name in used}
    if sum(array.nbytes for array in constants.values()) > MAX_INLINE_BYTES:
        if path is None:
            raise ValueError("export_onnx: the weights exceed 2 GB, which needs to_file=")
        large = {name: constants.pop(name) for name in [*constants] if constants[name].size > 1024}
        _write_beside(g, model, large, path)
    for name, array in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    if path is not None:
        with atomic_write(path) as file:
            file.write(model.SerializeToString())
    return model


def _write_beside(g: Builder, model: Any, arrays: dict[str, Any], path: PathLike) -> None:
    """The file is named by its contents, so an older model at `path` keeps its own weights."""
    digest = hashlib.sha256(repr(list(map(fingerprint, arrays.values()))).encode()).hexdigest()
    place = user_path(path).with_name(f"{user_path(path).name}.{digest[:8]}.data")
    with atomic_write(place) as file:
        for name, array in arrays.items():
            file.write(bytes(-file.tell() % 4096))  # so that a runtime can map it
            tensor = model.graph.initializer.add(name=name, dims=array.shape)
            tensor.data_type, tensor.data_location = g.code(array.dtype), tensor.EXTERNAL
            where = {"location": place.name, "offset": file.tell(), "length": array.nbytes}
            for key, value in where.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
