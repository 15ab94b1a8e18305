"""Matrix products."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.operation import Bilinear, Operation
from dezero.core.variable import Variable
from dezero.cuda import Array
from dezero.functions.arguments import as_inputs
from dezero.kernels import linear as kernels
from dezero.kernels.reduction import broadcasts_to

__all__ = ["Linear", "MatMul", "dot", "linear", "linear_simple", "matmul"]


def _check_aligned(name: str, x: Array, W: Array) -> None:
    if not x.ndim or not W.ndim:
        raise ValueError(f"{name}: {x.shape} and {W.shape} include a scalar: use * to scale")
    left, right = x.shape[-1], W.shape[-2 if W.ndim > 1 else 0]
    if left != right:
        raise ValueError(f"{name}: {x.shape} and {W.shape} do not align: {left} != {right}")


class MatMul(Bilinear):
    """x @ W, with NumPy's rules for vectors and for stacks of matrices."""

    def forward(self, x: Array, W: Array) -> Array:
        _check_aligned("matmul", x, W)
        if W.ndim == 2 and x.ndim > 1:
            return kernels.linear(x, W, None)
        stacks = zip(x.shape[-3::-1], W.shape[-3::-1], strict=False)
        if x.ndim > 2 and W.ndim > 2 and any(1 not in (n, m) and n != m for n, m in stacks):
            raise ValueError(f"matmul: the stacks of {x.shape} and {W.shape} do not broadcast")
        return kernels.matmul(x, W)

    def gx0(self, gy: Array, y: Array, x: Array, W: Array) -> Array:
        if W.ndim == 1:
            return gy[..., None] * W
        if x.ndim == 1:
            return kernels.matmul(W, gy[..., None])[..., 0]
        if W.ndim == 2:
            return input_gradient(gy, W)
        return kernels.matmul(gy, W.swapaxes(-1, -2))

    def gx1(self, gy: Array, y: Array, x: Array, W: Array) -> Array:
        if x.ndim == 1:
            return gy * x if W.ndim == 1 else x[:, None] * gy[..., None, :]
        if W.ndim == 1:
            return kernels.matmul(gy[..., None, :], x)[..., 0, :]
        if W.ndim == 2:
            return weight_gradient(gy, x, W)
        return kernels.matmul(x.swapaxes(-1, -2), gy)


@implements(np.matmul, kernels.matmul)
def matmul(x: Any, W: Any) -> Variable:
    """x (..., N, K) @ W (..., K, M) gives (..., N, M). Either may also be a vector (K,)."""
    return MatMul()(x, W)


@implements(np.dot)
def dot(a: Any, b: Any) -> Variable:
    """`np.dot`: the sum over the last axis of `a` and the last but one of `b`."""
    a, b = as_inputs(a, b)
    if not a.ndim or not b.ndim:
        return a * b
    if b.ndim <= 2:
        return matmul(a, b)
    _check_aligned("dot", a, b)
    rest = (*b.shape[:-2], b.shape[-1])
    columns = b.transpose(-2, *range(b.ndim - 2), -1).reshape(b.shape[-2], math.prod(rest))
    return matmul(a, columns).reshape(*a.shape[:-1], *rest)


class Linear(Operation):
    """x @ W + b as one operation."""

    takes_complex = True

    def forward(self, x: Array, W: Array, b: Array = None) -> Array:
        if W.ndim != 2 or not x.ndim or x.shape[-1] != len(W):
            _check_aligned("linear", x, W)
            raise ValueError(f"linear: W must have shape (in, out), not {W.shape}")
        if b is not None and b.shape != W.shape[1:]:
            shape = (*x.shape[:-1], W.shape[1])
            if not broadcasts_to(b.shape, shape):
                raise ValueError(f"linear: a bias of shape {b.shape} does not fit {shape}")
        return kernels.linear(x, W, b)

    def vjp(
        self, needs: Sequence[bool], gy: Array, y: Array, x: Array, W: Array, *b: Array
    ) -> tuple[Array, ...]:
        gx = input_gradient(gy, W) if needs[0] else None
        gW = weight_gradient(gy, x, W) if needs[1] else None
        return (gx, gW, gy) if b else (gx, gW)

    def jvp(self, tangents: Sequence[Array], y: Array, x: Array, W: Array, *b: Array) -> Array:
        tx, tW, *tb = tangents
        terms = [None if tx is None else tx @ W, None if tW is None else x @ tW, *tb]
        first, *rest = [term for term in terms if term is not None]
        return np.broadcast_to(sum(rest, first), y.shape)


@implements(kernels.linear)
def linear(x: Any, W: Any, b: Any = None) -> Variable:
    """x (..., I) @ W (I, O) + b (O,) gives (..., O)."""
    return Linear()(x, W) if b is None else Linear()(x, W, b)


class InputGradient(Bilinear):
    """g @ W.T. With the transpose inside the product, a recorded derivative has half the steps."""

    def forward(self, g: Array, W: Array) -> Array:
        return kernels.linear_backward_input(g, W)

    def gx0(self, gz: Array, z: Array, g: Array, W: Array) -> Array:
        return kernels.linear(gz, W, None)

    def gx1(self, gz: Array, z: Array, g: Array, W: Array) -> Array:
        return weight_gradient(g, gz, W)


class WeightGradient(Bilinear):
    """x.T @ g, likewise."""

    def forward(self, g: Array, x: Array) -> Array:
        return kernels.linear_backward_weight(g, x)

    def gx0(self, gz: Array, z: Array, g: Array, x: Array) -> Array:
        return kernels.linear(x, gz, None)

    def gx1(self, gz: Array, z: Array, g: Array, x: Array) -> Array:
        return input_gradient(g, gz)


def input_gradient(gy: Array, W: Array) -> Array:
    """The gradient of x in x @ W, for arrays or for Variables."""
    if isinstance(gy, Variable):
        return InputGradient()(gy, W)
    return kernels.linear_backward_input(gy, W)


def weight_gradient(gy: Array, x: Array, W: Array) -> Array:
    """The gradient of W in x @ W, for arrays or for Variables."""
    if isinstance(gy, Variable):
        return WeightGradient()(gy, x)
    return kernels.linear_backward_weight(gy, x, W)


def linear_simple(x: Any, W: Any, b: Any = None) -> Variable:
    """`linear`, composed from a product and a sum."""
    return matmul(x, W) if b is None else matmul(x, W) + b
