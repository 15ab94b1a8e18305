"""Pictures of computation graphs, drawn by Graphviz."""

import shutil
from collections import defaultdict
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from dezero.optional import require
from dezero.utils.dot import as_dot
from dezero.utils.outline import Outline
from dezero.utils.storage import PathLike, atomic_write, user_path

MAX_NODES = 3000
"""The most Variables and Functions that `plot_dot_graph` lays out by default."""

_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg", "dot", "gv")
_MAX_PIXELS = 16000  # along each side; Cairo stops at 32,767
_FINE_SPAN, _ROUGH_SPAN = 500, 15000  # see _layout_options


@dataclass(frozen=True)
class Picture:
    """A picture that was written to `path`. A notebook shows it inline."""

    path: Path
    source: str = field(repr=False)
    content: bytes = field(repr=False)
    small: bool = field(repr=False)

    def _repr_png_(self) -> bytes | None:
        return self.content if self.path.suffix.lower() == ".png" else None

    def _repr_svg_(self) -> str | None:
        if self.path.suffix.lower() == ".svg":
            return self.content.decode()
        return render(self.source, "svg").decode() if self.small and not self._repr_png_() else None


def plot_dot_graph(
    output: Any,
    verbose: bool = True,
    to_file: PathLike = "graph.png",
    max_nodes: int = MAX_NODES,
    *,
    values: bool = False,
    grads: bool = False,
    group: bool = False,
    depth: int | None = None,
) -> Picture:
    """Draw the graph behind `output`, in the format that the suffix of `to_file` names.

    Args:
        output: A Variable, or several.
        verbose: Show each Variable's shape and dtype.
        to_file: A path that ends in .png, .svg, .pdf, .jpg or, for the text itself, .dot.
        max_nodes: A larger graph is refused at once, because layout would take too long.
            DOT text has no limit.
        values: Show each Variable's data.
        grads: Show each `.grad` that is set.
        group: Draw a box around what each layer did.
        depth: Group, and open only this many levels of layers. Each deeper layer is one node.
    """
    path = user_path(to_file)
    kind = path.suffix.lower()[1:]
    if kind not in _FORMATS:
        raise ValueError(f"plot_dot_graph: {path.name!r} must end in .{', .'.join(_FORMATS)}")
    outline = Outline(output, group, depth)
    count, as_text = len(outline.variables) + len(outline.steps), kind in ("dot", "gv")
    if count > max_nodes and not as_text:
        raise ValueError(
            f"plot_dot_graph: the graph has {count:,} nodes, and the limit for a picture is "
            f"{max_nodes:,}. Fold layers with depth=, write a .dot file, or raise max_nodes"
        )
    text = as_dot(outline, verbose, values, grads)
    head, _, body = text.partition("\n")
    source = f"{head}\n{_layout_options(outline, kind)}\n{body}"
    content = text.encode() if as_text else render(source, kind)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(content)
    return Picture(path, source, content, count <= max_nodes)


def _layout_options(outline: Outline, kind: str) -> str:
    options = [f'size="{_MAX_PIXELS // 96}"'] if kind in ("png", "jpg", "jpeg") else []
    # An edge costs dot one hidden node per rank that it crosses, so a Variable that every step of
    # a loop reads makes a small graph take minutes. Such graphs get a rougher layout.
    span = _span(outline)
    if span > _ROUGH_SPAN:
        options.append("layout=sfdp overlap=true")
    elif span > _FINE_SPAN or len(outline.steps) > _FINE_SPAN:
        options.append("nslimit=1 nslimit1=1 mclimit=0.1 splines=line")
    return f"graph [{' '.join(options)}]"


def _span(outline: Outline) -> int:
    """How many ranks of operations the edges skip, in all."""
    ranks: dict[int, int] = {}
    edges = [(id(tail), id(head)) for tail, head in outline.edges]
    sources = defaultdict(list)
    for tail, head in edges:
        sources[head].append(tail)
    for node in TopologicalSorter(sources).static_order():
        if node in sources:
            ranks[node] = 1 + max(ranks.get(tail, 0) for tail in sources[node])
    for tail, head in edges:
        if tail not in sources:  # a leaf lies just above its first reader
            ranks[tail] = min(ranks.get(tail, ranks[head]), ranks[head] - 1)
    return sum(ranks[head] - ranks[tail] - 1 for tail, head in edges) // 2


def render(source: str, kind: str) -> bytes:
    """DOT text as a picture, by the `dot` program or else by the copy inside pygraphviz."""
    import graphviz

    if shutil.which("dot"):
        return bytes(graphviz.pipe("dot", kind, source.encode(), quiet=True))
    try:
        pygraphviz = require("pygraphviz", "viz")
    except ImportError as error:
        raise RuntimeError(
            "drawing a graph takes Graphviz. Install its dot program (apt install graphviz, brew "
            "install graphviz) or the extra 'viz' (pip install pygraphviz), or write a .dot file"
        ) from error
    return bytes(pygraphviz.AGraph(string=source).draw(format=kind, prog="dot"))
