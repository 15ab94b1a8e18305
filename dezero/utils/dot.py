"""A computation graph as text in Graphviz's DOT language."""

from typing import Any

from dezero.core import trees
from dezero.core.function import Function
from dezero.core.variable import Variable

MAX_LABEL = 500
"""Longer names are cut: Graphviz cannot read very long strings."""


def nodes_behind(output: Any) -> tuple[list[Variable], list[Function]]:
    """The Variables and Functions that lead to `output`, in an order that the graph alone fixes."""
    variables = dict.fromkeys(y for y in trees.contents(output) if isinstance(y, Variable))
    if not variables:
        raise TypeError(f"a graph is drawn from a Variable, not from {type(output).__name__}")
    functions: dict[int, Function] = {}
    pending = list(variables)
    while pending:
        function = pending.pop().creator
        if function is not None and id(function) not in functions:
            functions[id(function)] = function
            variables.update(dict.fromkeys((*function.live_outputs(), *function.inputs)))
            pending.extend(function.inputs)
    return list(variables), list(functions.values())


def get_dot_graph(output: Any, verbose: bool = True) -> str:
    """The graph behind `output` (a Variable or several) as DOT text, of any size.

    The same program gives the same text. `verbose` adds each Variable's shape and dtype.
    """
    import graphviz

    variables, functions = nodes_behind(output)
    ids = {x: f"v{i}" for i, x in enumerate(variables)}
    graph = graphviz.Digraph("g")
    for x, node in ids.items():
        graph.node(node, _text(_describe(x, verbose)), color="orange", style="filled")
    for i, function in enumerate(functions):
        label = _text(type(function).__name__)
        graph.node(f"f{i}", label, color="lightblue", style="filled", shape="box")
        graph.edges((ids[x], f"f{i}") for x in function.inputs)
        graph.edges((f"f{i}", ids[y]) for y in function.live_outputs())
    return str(graph.source)


def _describe(x: Variable, verbose: bool) -> str:
    name = "" if x.name is None else str(x.name)
    if len(name) > MAX_LABEL:
        name = name[:MAX_LABEL] + "..."
    if not verbose or x.data is None:
        return name
    return f"{name}{': ' if name else ''}{x.shape} {x.dtype}"


def _text(label: str) -> str:
    """`label` so that Graphviz shows it as it is: no escapes, entities or HTML are read in it."""
    import graphviz

    shown = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in label)
    return graphviz.nohtml(graphviz.escape(shown.replace("&", "&amp;")).replace("\n", r"\n"))
