"""The long sums in which a backward pass collects a gradient, made into single steps."""

from collections import defaultdict

import numpy as np

from dezero.codegen.passes.products import copying_cost
from dezero.codegen.passes.rewriter import Rewriter, count_uses
from dezero.ir import primitives as P
from dezero.ir.program import Node, Program, Value

_ADD = P.elementwise(np.add)


def merge_sums(program: Program) -> Program:
    """Within each sum of several terms:

    - a1 @ b1 + a2 @ b2 + ... becomes [a1 a2 ...] @ [b1; b2; ...], which turns the gradients of a
      recurrent weight at all time steps into one product;
    - slices padded with zeros, the gradients of x[0], x[1]..., become one concatenation.
    """
    new, uses, cost = Rewriter(program), count_uses(program), copying_cost(program)
    sums = [node for node in program.nodes if node.primitive is _ADD]
    private = {  # terms that only their sum reads
        x
        for node in sums
        for x in node.inputs
        if uses[x] == 1 and x.shape == node.outputs[0].shape and x.dtype.kind == "f"
    }
    origin = dict(new.origin)

    def terms_of(y: Value) -> list[Value]:
        terms, pending = [], list(origin[y].args[::-1])
        while pending:
            x = pending.pop()
            if x in private and new.made_by(x, _ADD):
                pending += origin[x].args[::-1]
            else:
                terms.append(x)
        return terms

    def visit(node: Node) -> Value | None:
        if node.primitive is not _ADD or node.outputs[0] in private:
            return None
        y, terms = node.outputs[0], terms_of(node.outputs[0])
        makers = [origin[x] for x in terms if x in origin and x.shape == y.shape]
        products = [
            maker
            for maker in makers
            if maker.primitive is P.matmul and maker.outputs[0] in private and y.ndim == 2
            if cost(*maker.args) <= 2 * y.size
        ]
        merged = [(products, _one_product(new, products))] if len(products) > 1 else []
        for axis, slices in _disjoint_slices(new, makers).items():
            if len(slices) > 1:
                merged.append((slices, _one_concatenation(new, slices, axis)))
        if not merged:
            return None
        replaced = {maker.outputs[0] for group, _ in merged for maker in group}
        total, *rest = [x for _, x in merged] + [new.new(x) for x in terms if x not in replaced]
        for x in rest:
            total = new.apply(_ADD, total, x)
        return total

    return new.rebuild(visit)


def _one_product(new: Rewriter, products: list[Node]) -> Value:
    left, right = ([new.new(node.args[side]) for node in products] for side in (0, 1))
    a, b = new.apply(P.concatenate, *left, axis=1), new.apply(P.concatenate, *right, axis=0)
    return new.apply(P.matmul, a, b)


def _cut_axes(node: Node) -> list[int] | None:
    """The axes along which a `set_slice` leaves something out; None unless it sets one block."""
    ranges, shape = node.params["ranges"], node.outputs[0].shape
    if (
        not all(len(r) == 1 or (r and r.step == 1) for r in ranges)
        or type(node.args[1]) is not Value
    ):
        return None
    return [axis for axis, r in enumerate(ranges) if len(r) < shape[axis]]


def _disjoint_slices(new: Rewriter, makers: list[Node]) -> dict[int, list[Node]]:
    """By axis, in order: slices set in zeros, of which any two coincide or do not overlap."""
    found: dict[int, list[Node]] = defaultdict(list)
    padded = [m for m in makers if m.primitive is P.set_slice and new.uniform_value(m.args[0]) == 0]
    for node in sorted(padded, key=lambda node: [r.start for r in node.params["ranges"]]):
        axes = _cut_axes(node)
        if axes and len(axes) == 1:
            group, r = found[axes[0]], node.params["ranges"][axes[0]]
            last = group[-1].params["ranges"][axes[0]] if group else None
            if last is None or r == last or r.start > last[-1]:
                group.append(node)
    return found


def _block(new: Rewriter, node: Node) -> Value:
    """The values of a `set_slice`, in the slice's shape."""
    values, shape = new.new(node.args[1]), tuple(map(len, node.params["ranges"]))
    return values if values.shape == shape else new.apply(P.broadcast_to, values, shape=shape)


def _one_concatenation(new: Rewriter, slices: list[Node], axis: int) -> Value:
    blocks: dict[int, Value] = {}
    for node in slices:
        start, block = node.params["ranges"][axis].start, _block(new, node)
        blocks[start] = new.apply(_ADD, blocks[start], block) if start in blocks else block
    zeros = new.new(slices[0].args[0])
    return _inlay(new, zeros, tuple(map(range, zeros.shape)), axis, blocks)


def _inlay(
    new: Rewriter, x: Value, ranges: tuple[range, ...], axis: int, blocks: dict[int, Value]
) -> Value:
    """`x[ranges]` with all of `axis`, on which `blocks` are laid, each at its start."""
    pieces, done = [], 0
    for start, block in [*blocks.items(), (x.shape[axis], None)]:
        if done < start:
            gap = (*ranges[:axis], range(done, start), *ranges[axis + 1 :])
            pieces.append(new.apply(P.slice_, x, ranges=gap))
        if block:
            pieces.append(block)
            done = start + block.shape[axis]
    return new.apply(P.concatenate, *pieces, axis=axis)


def join_slices(program: Program) -> Program:
    """Replacing a block becomes a concatenation, in which no element is written twice."""
    new = Rewriter(program)

    def visit(node: Node) -> Value | None:
        if node.primitive is not P.set_slice or (axes := _cut_axes(node)) is None:
            return None
        x, y, ranges = new.new(node.args[0]), _block(new, node), node.params["ranges"]
        if y.dtype != x.dtype:
            return None
        for axis in axes:
            y = _inlay(new, x, ranges, axis, {ranges[axis].start: y})
            ranges = (*ranges[:axis], range(x.shape[axis]), *ranges[axis + 1 :])
        return y

    return new.rebuild(visit) if any(n.primitive is P.set_slice for n in program.nodes) else program
