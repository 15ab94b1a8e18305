"""Arithmetic, elementary functions, shapes, indexing, reductions and products."""

import numpy as np

import dezero.functions as F
from dezero import utils
from dezero.kernels import indexing
from tests.cases.case import Case, elementwise, normal, positive

_INDICES = {
    "integer": 1,
    "negative step": np.s_[::-1, 1:],
    "new axis": np.s_[..., None, 0],
    "empty": np.s_[2:2],
    "repeated list": [0, 0, 2],
}
_PRODUCTS = [
    ((3,), (3,)),
    ((3,), (3, 2)),
    ((2, 3), (3,)),
    ((2, 3), (3, 4)),
    ((5, 2, 3), (3, 4)),
    ((2, 3), (5, 3, 4)),
    ((3,), (5, 3, 4)),
    ((5, 2, 3), (3,)),
    ((4, 1, 2, 3), (5, 3, 2)),
    ((0, 3), (3, 2)),
    ((2, 0), (0, 2)),
]

CASES = [
    *elementwise("add", lambda a, b: a + b, normal, normal),
    *elementwise("subtract", lambda a, b: a - b, normal, normal),
    *elementwise("multiply", lambda a, b: a * b, normal, normal),
    *elementwise("divide", lambda a, b: a / b, normal, positive),
    *elementwise("power", lambda a, b: a**b, positive, normal),
    *elementwise("remainder", lambda a, b: a % b, normal, positive),
    *elementwise("maximum", np.maximum, normal, normal),
    *elementwise("minimum", np.minimum, normal, normal),
    *elementwise("where", lambda a, b: np.where(a > b, a * a, b), normal, normal),
    *elementwise("with numbers", lambda x: (2 - x) * 3 / (1 + x) + 1 / x - 2**x, positive),
    *elementwise("constant powers", lambda x: x**2 + x**0 + x**-1 + x**0.5 + x**3, positive),
    *elementwise("negative", lambda x: -x, normal),
    *elementwise("absolute", abs, normal),
    *elementwise("clip", lambda x: np.clip(x, -0.5, 0.7), normal),
    *[c for f in (np.sin, np.cos, np.tanh, np.exp) for c in elementwise(f.__name__, f, normal)],
    *[c for f in (np.log, np.log1p, np.sqrt) for c in elementwise(f.__name__, f, positive)],
    Case("one input twice", lambda x: x * x + x, normal(3)),
    Case("reshape", lambda x: x.reshape(3, -1), normal(2, 3)),
    Case("reshape in Fortran order", lambda x: x.reshape(3, 2, order="F"), normal(2, 3)),
    Case("flatten", F.flatten, normal(2, 3, 2), reference=lambda x: x.reshape(2, 6)),
    Case("transpose", lambda x: x.T, normal(2, 3, 4)),
    Case("transpose negative axes", lambda x: x.transpose(-1, 0, 1), normal(2, 3, 4)),
    Case("swapaxes", lambda x: np.swapaxes(x, 0, -1), normal(2, 3, 4)),
    Case("expand_dims", lambda x: np.expand_dims(x, (0, -1)), normal(2, 3)),
    Case("squeeze", np.squeeze, normal(2, 1, 3)),
    Case("broadcast_to", lambda x: np.broadcast_to(x, (2, 4, 3)), normal(4, 1)),
    Case("sum_to", lambda x: utils.sum_to(x, (4, 1)), normal(2, 4, 3)),
    Case("concatenate", lambda a, b: np.concatenate([a, b, a], -1), normal(2, 1), normal(2, 3)),
    Case("stack", lambda a, b: np.stack([a, b], 1), normal(2, 3), normal(2, 3, seed=1)),
    Case("copy", lambda x: x.copy(), normal(2, 3)),
    *[Case(f"index {name}", lambda x, i=i: x[i], normal(3, 4)) for name, i in _INDICES.items()],
    Case("index arrays", indexing.gather, normal(3, 4), np.array([0, 2, 0]), np.array([1, -1, 1])),
    Case("index in a loop", lambda x: x[0] * x[1] + x[0] * x[2], normal(3)),
    Case("scatter", lambda x, i: indexing.scatter(x, (4, 2), i), normal(3, 2), np.array([1, 1, 3])),
    *[
        Case(
            f"{f.__name__} axis={axis} keepdims={keep}",
            lambda x, f=f, axis=axis, keep=keep: f(x, axis=axis, keepdims=keep),
            normal(2, 3, 4),
        )
        for f in (np.sum, np.mean, np.max, np.min)
        for axis, keep in [(None, False), (np.int64(-1), False), ((0, -1), True), ((), False)]
    ],
    *[Case(f"{f.__name__} 0-d", f, normal()) for f in (np.sum, np.mean, np.max)],
    Case("sum empty", lambda x: x.sum(0), normal(0, 3)),
    *[Case(f"matmul {a} {b}", np.matmul, normal(*a), normal(*b, seed=1)) for a, b in _PRODUCTS],
    Case("dot of stacks", np.dot, normal(2, 2, 3), normal(4, 3, 2)),
    *[
        Case(
            f"{f.__name__} {shape}",
            f,
            normal(*shape),
            normal(3, 4),
            normal(4),
            reference=lambda x, W, b: x @ W + b,
        )
        for f in (F.linear, F.linear_simple)
        for shape in [(3,), (2, 3), (2, 5, 3), (0, 3)]
    ],
    Case("linear without bias", F.linear, normal(2, 3), normal(3, 4), reference=np.matmul),
]
