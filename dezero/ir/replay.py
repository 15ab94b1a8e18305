"""Runs a Program on NumPy or CuPy, one call per node: the reference for the native back ends."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dezero.cuda import Array
from dezero.ir.program import Node, Program, Value
from dezero.ir.source import Source


def owners(program: Program) -> dict[Value, Value]:
    """For each Value that may be a view, the Value whose memory it then shares."""
    found: dict[Value, Value] = {}
    for node in program.nodes:
        if node.primitive.kind == "view":
            found[node.outputs[0]] = found.get(node.args[0], node.args[0])
    return found


def final_updates(program: Program) -> list[Node]:
    """The update kernels that can work on the inputs themselves, after all other nodes."""
    owner = owners(program)
    read = {x for node in program.nodes for x in node.inputs}.union(program.outputs)
    final = list(program.updates.values())

    def can_wait(node: Node) -> bool:
        pairs = zip(node.writes, node.outputs, strict=True)
        changed = [x for x in node.inputs if owner.get(x, x) in program.updates]
        return len(changed) == len(node.writes) and all(
            program.updates.get(node.args[i]) is y and y not in read and final.count(y) == 1
            for i, y in pairs
        )

    return [n for n in program.nodes if n.writes and not n.primitive.effect and can_wait(n)]


def replay(program: Program) -> Callable[..., tuple[Array, ...]]:
    """`run(*inputs) -> outputs`, as `Program` describes it."""
    source = Source()
    names = {x: f"v{i}" for i, x in enumerate(program.inputs)}
    names |= {x: source.constant(array) for x, array in program.constants.items()}
    late = final_updates(program)
    nodes = [node for node in program.nodes if not any(node is other for other in late)]
    done = {y for node in late for y in node.outputs}
    copies = {x: y for x, y in program.updates.items() if y not in done}
    kept = {*names, *program.outputs, *copies.values(), *(x for n in late for x in n.inputs)}
    last_use = {x: i for i, node in enumerate(nodes) for x in (*node.outputs, *node.inputs)}

    def show(x: Any) -> str:
        return source.nested(x, lambda x: names[x] if type(x) is Value else source.constant(x))

    def call(node: Node, args: list[str]) -> str:
        params = [f"{key}={show(value)}" for key, value in node.params.items()]
        return f"{source.constant(node.primitive.run)}({', '.join([*args, *params])})"

    for i, node in enumerate(nodes):
        args = list(map(show, node.args))
        names |= {y: f"v{i}_{j}" for j, y in enumerate(node.outputs)}
        for position, y in zip(node.writes, node.outputs, strict=False):
            source.add(f"{names[y]} = {source.constant(_copy)}({args[position]})")
            args[position] = names[y]
        targets = ", ".join(names[y] for y in node.outputs) + "," * node.several
        source.add(f"{targets} = " * bool(targets and not node.writes) + call(node, args))
        for x in dict.fromkeys((*node.inputs, *node.outputs)):
            if last_use[x] == i and x not in kept:
                source.add(f"del {names[x]}")

    # Results are secured first, as they may be views of the inputs that are about to change.
    unshared = _unshared(program)
    results = []
    for i, y in enumerate([*program.outputs, *copies.values()]):
        results.append(f"r{i}")
        source.add(f"r{i} = {source.constant(_array if y in unshared else _copy)}({names[y]})")
        unshared.discard(y)
    for node in late:
        source.add(call(node, list(map(show, node.args))))
    for x, result in zip(copies, results[len(program.outputs) :], strict=True):
        source.add(f"{names[x]}[...] = {result}")
    source.add(f"return ({''.join(r + ', ' for r in results[: len(program.outputs)])})")
    # Warnings would name generated lines, and come from branches that `where` throws away.
    return np.errstate(all="ignore")(source.function([names[x] for x in program.inputs]))


def _unshared(program: Program) -> set[Value]:
    """The Values that are certain to be new arrays. Kernels and functions may return anything."""
    kinds = ("elementwise", "reduction", "structure")
    return {y for node in program.nodes if node.primitive.kind in kinds for y in node.outputs}


def _array(x: Array) -> Array:
    return np.asarray(x) if np.isscalar(x) else x


def _copy(x: Array) -> Array:
    return np.array(x) if np.isscalar(x) else x.copy(order="K")
