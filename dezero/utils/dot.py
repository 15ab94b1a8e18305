"""A computation graph as text in Graphviz's DOT language."""

import re
from typing import Any

import numpy as np

from dezero import cuda
from dezero.core.variable import Variable
from dezero.cuda import Array
from dezero.utils.outline import Call, Outline

MAX_LABEL = 500
"""Longer names are cut: Graphviz cannot read very long strings."""

MAX_SHOWN = 12
"""An array with more elements is shown by its range and its mean."""

# Control codes but the line break, and what is no character at all.
_UNDRAWABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_SHADES = ("#f6f6f6", "#e9edf2")  # of nested layers, in turn


def get_dot_graph(
    output: Any,
    verbose: bool = True,
    *,
    values: bool = False,
    grads: bool = False,
    group: bool = False,
    depth: int | None = None,
) -> str:
    """The graph behind `output` as DOT text, of any size. The same program gives the same text.

    Args:
        output: A Variable, or several.
        verbose: Show each Variable's shape and dtype.
        values: Show each Variable's data.
        grads: Show each `.grad` that is set: call `backward(retain_grad=True)` for all of them.
        group: Draw a box around what each layer did.
        depth: Group, and open only this many levels of layers. Each deeper layer is one node.
    """
    return as_dot(Outline(output, group, depth), verbose, values, grads)


def as_dot(outline: Outline, verbose: bool, values: bool, grads: bool) -> str:
    """The DOT text of an outline."""
    import graphviz

    ids = {id(x): f"v{i}" for i, x in enumerate(outline.variables)}
    ids |= {id(step): f"f{i}" for i, step in enumerate(outline.steps)}

    def draw(graph: Any, call: Call, place: str) -> None:
        for i, x in enumerate(call.members):
            if isinstance(x, Variable):
                label = _text(_describe(x, verbose, values, grads))
                graph.node(ids[id(x)], label, color="orange", style="filled")
            elif not isinstance(x, Call):
                label = _text(type(x).__name__)
                graph.node(ids[id(x)], label, color="lightblue", style="filled", shape="box")
            elif x.folded:
                label = _text(_cut(x.label))
                graph.node(ids[id(x)], label, fillcolor="lightblue", style="filled", shape="box3d")
            else:
                with graph.subgraph(name=f"{place}_{i}") as box:
                    box.attr(label=_text(_cut(x.label)), labeljust="l", style="rounded,filled")
                    box.attr(color="gray", fillcolor=_SHADES[len(call.path) % 2])
                    draw(box, x, f"{place}_{i}")

    graph = graphviz.Digraph("g")
    draw(graph, outline.top, "cluster")
    below_weights = {id(head) for tail, head in outline.edges if id(tail) in outline.boxed_leaves}
    for tail, head in outline.edges:
        # Weights take a row above their reader. Without room for it, boxes would form a staircase.
        passes_weights = id(head) in below_weights and id(tail) not in outline.boxed_leaves
        graph.edge(ids[id(tail)], ids[id(head)], minlen="2" if passes_weights else None)
    return str(graph.source)


def _cut(name: str) -> str:
    return name[:MAX_LABEL] + "..." if len(name) > MAX_LABEL else name


def _describe(x: Variable, verbose: bool, values: bool, grads: bool) -> str:
    name = "" if x.name is None else _cut(str(x.name))
    if x.data is None:
        return name
    lines = [f"{name}{': ' if name else ''}{x.shape} {x.dtype}" if verbose else name]
    if values:
        lines.append(_numbers("data ", x.data))
    if grads and x.grad is not None:
        lines.append(_numbers("grad ", x.grad.data))
    return "\n".join(filter(None, lines))


def _numbers(prefix: str, x: Array) -> str:
    if x.size <= MAX_SHOWN:
        shown = np.array2string(cuda.as_numpy(x), formatter={"float_kind": "{:.4g}".format})
        return prefix + shown.replace("\n\n", "\n")
    with np.errstate(all="ignore"):
        low, high, mean = float(x.min()), float(x.max()), float(x.mean())
    return f"{prefix}{low:.3g} to {high:.3g}, mean {mean:.3g}"


def _text(label: str) -> str:
    """`label` so that Graphviz shows it as it is: no escapes, entities or HTML are read in it."""
    import graphviz

    shown = _UNDRAWABLE.sub(lambda match: ascii(match[0])[1:-1], label)
    return graphviz.nohtml(graphviz.escape(shown.replace("&", "&amp;")).replace("\n", r"\n"))
