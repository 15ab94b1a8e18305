"""The layers that follow a convolution become its epilogue, which costs no pass over the images.

In test mode, batch norm only scales and shifts each channel. The scale and the shift are computed
at every call, from arrays of one number per channel. The filters stay as they are, so a change to
any weight shows in the next call.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dezero.codegen.passes.rewriter import Rewriter, count_uses
from dezero.dtypes import is_single_or_double
from dezero.ir import primitives as P
from dezero.ir.kernel_shapes import declared
from dezero.ir.program import Node, Program, Value
from dezero.kernels.convolution import conv2d, conv2d_fused

_AFFINE = {P.elementwise(f): f for f in (np.add, np.subtract, np.multiply, np.divide)}
_BOUNDS = {P.elementwise(np.maximum): "low", P.elementwise(np.minimum): "high"}


@dataclass(frozen=True)
class _Chain:
    """A convolution and what is then done to its result, in the order of these fields.

    Attributes:
        affine: Steps such as (np.multiply, v), where `v` has one number, or one for each channel.
    """

    convolution: Node
    affine: tuple[tuple[np.ufunc, Any], ...] = ()
    residual: Value | None = None
    low: float = -math.inf
    high: float = math.inf


def fuse_epilogues(program: Program) -> Program:
    """conv2d, batch norm, a residual sum and ReLU become one `conv2d_fused`."""
    convolutions = [node for node in program.nodes if node.primitive is declared[conv2d]]
    if program.gpu or not convolutions:
        return program
    new, uses = Rewriter(program), count_uses(program)
    readers = {x: node for node in program.nodes for x in node.inputs}
    ending_in: dict[Value, _Chain] = {}
    taken: set[Value] = set()  # Of two convolutions that meet in a sum, only one can go on.
    for node in convolutions:
        chain, (y,) = _Chain(node), node.outputs
        if not is_single_or_double(y.dtype) or any(x.dtype != y.dtype for x in node.inputs):
            continue
        while uses[y] == 1 and y in readers and taken.isdisjoint(readers[y].outputs):
            if not (longer := _extended(new, chain, y, readers[y])):
                break
            chain, (y,) = longer, readers[y].outputs
            taken.add(y)
        if chain != _Chain(node):
            ending_in[y] = chain

    def visit(node: Node) -> Value | None:
        if not node.outputs or (y := node.outputs[0]) not in ending_in:
            return None
        return _reshaped(new, _fused(new, ending_in[y]), y.shape)

    return new.rebuild(visit)


def _extended(new: Rewriter, chain: _Chain, x: Value, node: Node) -> _Chain | None:
    """The chain that ends in `x` with its reader added, if an epilogue can do that node's work."""
    primitive, images = node.primitive, chain.convolution.outputs[0]
    if primitive is P.reshape:  # the channels must stay on their axis
        return chain if node.outputs[0].shape[:2] == images.shape[:2] else None
    if primitive not in _AFFINE and primitive not in _BOUNDS:
        return None
    other = node.args[node.args[0] is x]
    if node.outputs[0].shape != x.shape or other.dtype != x.dtype or chain.high != math.inf:
        return None
    if primitive in _BOUNDS:
        bound = new.uniform_value(other)
        if bound is None or not bound >= chain.low:
            return None
        return replace(chain, **{_BOUNDS[primitive]: bound})
    ufunc = _AFFINE[primitive]
    if chain.residual or chain.low != -math.inf:
        return None
    if other is node.args[0] and ufunc in (np.subtract, np.divide):
        return None
    shape = (1,) * (x.ndim - len(other.shape)) + other.shape
    if math.prod(shape) == shape[1]:
        return replace(chain, affine=(*chain.affine, (ufunc, other)))
    return replace(chain, residual=other) if ufunc is np.add and shape == x.shape else None


def _reshaped(new: Rewriter, x: Value, shape: tuple[int, ...]) -> Value:
    while (view := new.made_by(x, P.reshape)) and x.shape != shape:
        x = view.args[0]
    return x if x.shape == shape else new.apply(P.reshape, x, shape=shape)


def _fused(new: Rewriter, chain: _Chain) -> Value:
    x, W, shift, *settings = map(new.new, chain.convolution.args)
    images, scale = chain.convolution.outputs[0], None
    for ufunc, operand in chain.affine:
        v = new.new(operand) if type(operand) is Value else new.constant(operand)
        v = new.apply(P.broadcast_to, _reshaped(new, v, (v.size,)), shape=images.shape[1:2])
        if ufunc in (np.multiply, np.divide):
            scale = new.ufunc(ufunc, scale or images.dtype.type(1), v)
            shift = shift and new.ufunc(ufunc, shift, v)
        else:
            shift = new.ufunc(ufunc, shift or images.dtype.type(0), v)
    residual = chain.residual and _reshaped(new, new.new(chain.residual), images.shape)
    epilogue = scale, shift, residual, chain.low, chain.high
    return new.apply(declared[conv2d_fused], x, W, *epilogue, *settings)
