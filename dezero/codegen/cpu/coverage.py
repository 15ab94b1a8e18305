"""Which nodes get native code. The others are better left to NumPy."""

from dezero.codegen.cpu.instructions import is_native, supported
from dezero.ir import primitives
from dezero.ir.program import Node


def emits(node: Node) -> bool:
    primitive, values = node.primitive, (*node.inputs, *node.outputs)
    if not all(is_native(x.dtype) for x in values):
        return False
    if primitive.kind == "elementwise":
        y = node.outputs[0]
        return supported(primitive.name, [x.dtype for x in (*node.args, y)], y.size)
    if primitive is primitives.matmul:
        return node.outputs[0].dtype.kind == "f"
    return primitive is not primitives.sum_ or node.outputs[0].dtype.kind != "b"
