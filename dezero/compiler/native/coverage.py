"""Which nodes get native code. The others are better left to NumPy."""

import math

from dezero.compiler.native.instructions import is_native, supported
from dezero.kernels import pool
from dezero.tracing import primitives
from dezero.tracing.ir import Node

_SMALL_PRODUCT = 1 << 20  # multiplications
_LONG_SIDE = 256  # when all three sides are this long, BLAS's copies repay their cost


def emits(node: Node) -> bool:
    primitive, values = node.primitive, (*node.inputs, *node.outputs)
    if not all(is_native(x.dtype) for x in values):
        return False
    if primitive.kind == "elementwise":
        y = node.outputs[0]
        return supported(primitive.name, [x.dtype for x in (*node.args, y)], y.size)
    if primitive is primitives.matmul:
        y, depth = node.outputs[0], node.args[0].shape[-1]
        large = math.prod(y.shape) * depth > _SMALL_PRODUCT
        suits = bool(pool.address) and 1 < min(depth, *y.shape[-2:]) < _LONG_SIDE
        return y.dtype.kind == "f" and (suits or not large)
    return primitive is not primitives.sum_ or node.outputs[0].dtype.kind != "b"
