"""Small matrix products: thin ones become loops, and those that share an operand are merged."""

from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from dezero.codegen.passes.rewriter import Rewriter
from dezero.ir import primitives as P
from dezero.ir.program import Node, Program, Value

_THIN = 1 << 18  # the most elements in the matrix of a matrix-vector product that is fused
_SMALL = 1 << 22  # the most multiplications in a product that is merged


def _products(program: Program) -> list[Node]:
    return [node for node in program.nodes if node.primitive is P.matmul]


def copying_cost(program: Program) -> Callable[..., float]:
    """The elements copied to join some operands. A weight's copy serves all of its products."""
    uses = Counter(x for node in _products(program) for x in node.args)
    return lambda *xs: sum(x.size / uses[x] for x in xs)


def thin_products(program: Program) -> Program:
    """A product with one row or one column is a multiplication and a sum, which fuse."""
    new = Rewriter(program)

    def is_thin(node: Node) -> bool:
        a, y = node.args[0], node.outputs[0]
        return 1 in y.shape[-2:] and 0 < y.size * a.shape[-1] <= _THIN and y.dtype.char in "fd"

    def flipped(x: Value) -> Value:
        return new.apply(P.transpose, x, axes=(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))

    def visit(node: Node) -> Value | None:
        if node.primitive is not P.matmul or not is_thin(node):
            return None
        (a, b), y = map(new.new, node.args), node.outputs[0]
        if y.shape[-1] == 1:
            return new.apply(P.sum_, new.ufunc(np.multiply, a, flipped(b)), axes=(y.ndim - 1,))
        return new.apply(P.sum_, new.ufunc(np.multiply, flipped(a), b), axes=(y.ndim - 2,))

    return new.rebuild(visit) if any(map(is_thin, _products(program))) else program


def merge_products(program: Program) -> Program:
    """x @ W1, x @ W2... become slices of x @ [W1 W2 ...], and likewise for a shared right side."""
    for side in (0, 1):
        if groups := _sharing(program, side):
            program = _merge(program, side, groups)
    return program


def _only_moves(node: Node) -> bool:
    return node.primitive.kind == "view" or node.primitive is P.concatenate


def _sharing(program: Program, side: int) -> list[list[Node]]:
    """Groups of products with one operand on this side, and the others ready before the first."""
    cost = copying_cost(program)
    ready: dict[Value, int] = defaultdict(int)  # the first position at which a Value can be had
    groups: dict[Value, list[tuple[int, list[Node]]]] = defaultdict(list)
    for position, node in enumerate(program.nodes):
        time = max(ready[x] for x in node.args) if _only_moves(node) else position + 1
        ready.update(dict.fromkeys(node.outputs, time))
        if node.primitive is P.matmul and node.outputs[0].ndim == 2:
            shared, other, y = node.args[side], node.args[1 - side], node.outputs[0]
            if 0 < y.size * node.args[0].shape[1] <= _SMALL and 2 * cost(other) <= y.size:
                if not groups[shared] or ready[other] > groups[shared][-1][0]:
                    groups[shared].append((position, []))
                groups[shared][-1][1].append(node)
    return [group for found in groups.values() for _, group in found if len(group) > 1]


def _merge(program: Program, side: int, groups: list[list[Node]]) -> Program:
    new, axis = Rewriter(program), 1 - side
    origin, results = dict(new.origin), {}
    led_by = {group[0].outputs[0]: group for group in groups}
    positions = {y: i for i, node in enumerate(program.nodes) for y in node.outputs}

    def bring_forward(xs: list[Value], position: int) -> None:
        """Make now the views and concatenations that lead to `xs` and are still to come."""
        needed, pending = set(), list(xs)
        while pending:
            if positions.get(x := pending.pop(), -1) > position and x not in needed:
                needed.add(x)
                pending += origin[x].args
        for x in sorted(needed, key=positions.__getitem__):
            new.keep(origin[x])

    def visit(node: Node) -> Value | None:
        if node.primitive is not P.matmul:
            return None
        if group := led_by.get(node.outputs[0]):
            others = [member.args[axis] for member in group]
            bring_forward(others, positions[node.outputs[0]])
            operands = list(map(new.new, node.args))
            operands[axis] = new.apply(P.concatenate, *map(new.new, others), axis=axis)
            whole, start = new.apply(P.matmul, *operands), 0
            for member, other in zip(group, others, strict=True):
                ranges = list(map(range, whole.shape))
                ranges[axis] = range(start, start := start + other.shape[axis])
                results[member.outputs[0]] = new.apply(P.slice_, whole, ranges=tuple(ranges))
        return results.get(node.outputs[0])

    return new.rebuild(visit)
