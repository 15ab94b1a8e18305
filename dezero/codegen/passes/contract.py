"""x * y + z as one instruction, which halves the steps of a polynomial."""

from typing import Any

import numpy as np

from dezero.codegen.passes.rewriter import Rewriter, count_uses
from dezero.dtypes import is_single_or_double
from dezero.ir import primitives as P
from dezero.ir.program import Layout, Node, Primitive, Program, Value

MIN_SIZE = 1024  # A shorter loop would gain nothing, so it keeps NumPy's rounding.


def _layout(*xs: Any) -> Layout:
    return P.broadcast("multiply_add", *[x.shape for x in xs]), xs[0].dtype


multiply_add = Primitive("multiply_add", "elementwise", lambda x, y, z: x * y + z, _layout)


def contract(program: Program) -> Program:
    """This changes the rounding, so it comes before fusion: all loops must agree on a value."""
    new, uses = Rewriter(program), count_uses(program)

    def visit(node: Node) -> Value | None:
        if node.primitive is not P.elementwise(np.add):
            return None
        y = node.outputs[0]
        if y.size < MIN_SIZE or not is_single_or_double(y.dtype):
            return None
        for x, z in (node.args, node.args[::-1]):
            product = type(x) is Value and new.made_by(x, P.elementwise(np.multiply))
            if product and uses[x] == 1 and x.shape == y.shape:
                return new.apply(multiply_add, *map(new.new, (*product.args, z)))
        return None

    return new.rebuild(visit)
