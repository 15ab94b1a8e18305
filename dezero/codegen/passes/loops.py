"""Optimises the bodies of loops, and moves work that every step would repeat out of them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dezero.ir import primitives as P
from dezero.ir.loops import Loop, loop_node
from dezero.ir.program import Node, Program, Value

MIN_MOVED = 32  # elements. For less, the machine code's optimiser does as well.
_CANNOT_FAIL = ("elementwise", "view", "reduction", "structure")


def optimize_loops(program: Program, optimize: Callable[[Program], Program]) -> Program:
    """With `optimize` applied to each body."""
    if not any(node.primitive.kind == "loop" for node in program.nodes):
        return program
    new = replace(program, nodes=[], constants=dict(program.constants))
    for node in program.nodes:
        if node.primitive.kind == "loop":
            loop, args = node.params["loop"], node.args
            loop = replace(loop, body=optimize(loop.body))
            if loop.length != 1:  # which may be a branch that is not taken
                loop, args = _move_out(loop, args, new)
            node = loop_node(loop, args, node.outputs)
        new.nodes.append(node)
    return new.pruned()


def _move_out(loop: Loop, args: tuple[Any, ...], outer: Program) -> tuple[Loop, tuple[Any, ...]]:
    """Append to `outer` the nodes that depend on no step. The loop takes their results."""
    body = loop.body
    outside = dict(zip(loop.split(body.inputs)[2], loop.split(args[1:])[2], strict=True))
    for x, array in body.constants.items():
        outside[x] = Value(x.shape, x.dtype)
        outer.constants[outside[x]] = array
    kept: list[Node] = []
    moved: list[Value] = []
    for node in body.nodes:
        if node.primitive.kind in _CANNOT_FAIL and all(x in outside for x in node.inputs):
            outside |= {y: Value(y.shape, y.dtype) for y in node.outputs}
            renamed = tuple([outside[x] if type(x) is Value else x for x in node.args])
            outer.nodes.append(
                node._replace(args=renamed, outputs=tuple([outside[y] for y in node.outputs]))
            )
            if _is_worth_moving(node):
                moved += node.outputs
                continue
        kept.append(node)
    body = replace(body, inputs=body.inputs + moved, nodes=kept)
    return replace(loop, body=body), (*args, *[outside[y] for y in moved])


def _is_worth_moving(node: Node) -> bool:
    """Of the views, only a transpose: the loop then gets it as a copy, in the order it reads."""
    is_work = node.primitive.kind != "view" or node.primitive is P.transpose
    return is_work and any(x.size >= MIN_MOVED for x in (*node.inputs, *node.outputs))
