"""A backward pass that computes the gradients of some Nodes only."""

from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter
from typing import Any

from dezero.core.backward import BackwardPass
from dezero.core.node import Node
from dezero.core.operands import raw
from dezero.core.variable import as_input


class PartialPass(BackwardPass):
    """Goes from `outputs` back to `targets`, and computes nothing that does not lead to them.

    Args:
        since: No Node with a smaller number depends on a target. By default, the first target's.
    """

    def __init__(
        self,
        outputs: Sequence[Node | None],
        targets: Collection[Node],
        create_graph: bool,
        since: int | None = None,
    ) -> None:
        super().__init__(create_graph, ends=set(targets))
        self.outputs = outputs
        self.relevant = between(targets, filter(None, outputs), since)

    def needs(self, xs: Sequence[Node]) -> list[bool]:
        return [x in self.relevant for x in xs]

    def gradients(self, cotangents: Sequence[Any]) -> dict[Node, Any]:
        """The gradient of each target that is reached, from a cotangent or None for each output.

        Complex ones are conjugated, as they are in `walk` and in every rule.
        """
        seeds: dict[Node, Any] = {}
        for y, gy in zip(self.outputs, cotangents, strict=True):
            if gy is not None and y is not None and y in self.relevant:
                gy = as_input(gy) if self.create_graph else raw(gy)
                seeds[y] = seeds[y] + gy if y in seeds else gy
        return self.walk(seeds)


def between(
    targets: Collection[Node], outputs: Iterable[Node], since: int | None = None
) -> set[Node]:
    """The targets, and the Nodes on a path from one of them to an output."""
    relevant = set(targets)
    if since is None:
        since = min((x.number for x in targets), default=0)
    sources: dict[Node, tuple[Node, ...]] = {}
    pending = list(outputs)
    while pending:
        y = pending.pop()
        if y not in sources and y not in relevant and y.creator and y.number > since:
            sources[y] = y.creator.sources
            pending.extend(y.creator.sources)
    for y in sorted(sources, key=attrgetter("number")):
        if not sources[y] or not relevant.isdisjoint(sources[y]):  # a freed graph must raise
            relevant.add(y)
    return relevant


def node_of(x: Any) -> Any:
    """The Node of a Variable; None for anything else."""
    return getattr(x, "_node", None)
