"""Whole matrices of derivatives, and products with the Hessian."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dezero import cuda, dtypes, trees
from dezero.autodiff.arguments import Caller, Tree, derivatives_like, float_dtype, select, zeros_for
from dezero.autodiff.batching import batch, unbatch
from dezero.autodiff.partial import between
from dezero.autodiff.reverse import Recording, grad, gradients, transposed
from dezero.core.variable import Variable, as_input, constant
from dezero.ir.batched import BatchingError, Level, concrete

_ELEMENTS = 1 << 22
"""A pass takes as many rows at once as keep its largest gradient near this size."""

_TALL = 4
"""With this many times more outputs than inputs, the matrix is built by columns."""

Linear = Callable[[Sequence[Any], bool], Sequence[Any]]


def _images(
    linear: Linear, spaces: Sequence[Variable], i: int, rows: int, graph: bool
) -> list[Any]:
    """What `linear` makes of each unit vector of `spaces[i]`, `rows` at a time, stacked.

    A complex element has two, 1 and i. Their images are real, and become one complex number.
    """
    x, parts = spaces[i], []

    def along(unit: Any) -> Sequence[Any]:
        return linear([unit if j == i else None for j in range(len(spaces))], graph)

    def image(unit: Any) -> Sequence[Any]:
        if not dtypes.is_complex(x.dtype):
            return along(unit)
        pairs = zip(along(unit), along(1j * unit), strict=True)
        return [None if real is None else real + 1j * imag for real, imag in pairs]

    if x.size == 1:
        found = image(np.ones_like(x._raw, float_dtype(x)))
        return [y if y is None else y[None].copy() for y in found]
    for start in range(0, max(x.size, 1), rows):
        level = Level(min(rows, x.size - start))
        units = cuda.get_array_module(x).eye(level.size, x.size, start, float_dtype(x))
        units = units.reshape(level.size, *x.shape)
        try:
            found = [y if y is None else unbatch(y, level) for y in image(batch(units, level))]
        except BatchingError:  # a derivative that a user wrote needs concrete arrays
            each = zip(*map(image, units), strict=True)
            found = [None if ys[0] is None else np.stack(ys) for ys in each]
        finally:
            level.open = False
        parts.append(found)
    return [None if ys[0] is None else np.concatenate(ys) for ys in zip(*parts, strict=True)]


def _blocks(call: Recording, graph: bool) -> list[list[Any]]:
    """For each output and each target, their block of the Jacobian with one side flat, or None."""
    xs, ys = call.targets, call.outputs
    if all(any(dtypes.is_complex(x.dtype) for x in side) for side in (xs, ys)):
        raise TypeError(
            "jacobian: a complex result has no single derivative by a complex argument, and "
            "likewise a real one has no Hessian. Use jvp or hvp, or take real arguments: for a "
            "holomorphic f, jacobian(lambda h: f(z + h)) at a real h = 0 is f'(z)"
        )
    nodes = between([x._node for x in xs], [y._node for y in ys])
    sizes = [concrete(node.data).size for node in nodes]
    rows = max(1, _ELEMENTS // max(1, *sizes))
    if sum(y.size for y in ys) > max(rows, _TALL * sum(x.size for x in xs)):
        try:
            pushforward = transposed(lambda gys: gradients(ys, gys, xs, True), ys, "jacobian")
            columns = [_images(pushforward, xs, i, rows, graph) for i in range(len(xs))]
            return [
                [None if c[j] is None else np.moveaxis(c[j], 0, -1) for c in columns]
                for j in range(len(ys))
            ]
        except RuntimeError:  # a pullback is opaque or not linear, so it has no transpose
            pass
    return [_images(call.pull_targets, ys, j, rows, graph) for j in range(len(ys))]


def jacobian(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The function that gives the derivative of every output of `fun` by every input.

    For an input of shape I and an output of shape O the result has shape O + I. For trees, each
    leaf of the output holds a tree like the argument. `argnums` and `has_aux` are as for `grad`.
    Either the inputs or the outputs may be complex, but not both.

    >>> jacobian(lambda x: x * x[0])(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """

    @functools.wraps(fun, updated=())
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        caller, name = Caller.passing(args, kwargs), "jacobian"
        call = Recording(*select(fun, argnums, args, kwargs, name), caller, has_aux, name)
        rows = []
        for y, blocks in zip(call.outputs, _blocks(call, caller.differentiates), strict=True):
            found = dict(zip(map(id, call.targets), blocks, strict=True))
            leaves = [_shaped(found.get(id(x)), y, x) for x in call.inputs]
            rows.append(caller.release_all(call.in_structure, leaves))
        result = trees.unflatten(call.out_structure, rows)
        return (result, caller.release_tree(call.aux)) if has_aux else result

    return evaluate


def _shaped(block: Any, y: Variable, x: Any) -> Variable | None:
    if not isinstance(x, Variable) or x._raw is None:
        return zeros_for(x)
    dtype = np.result_type(float_dtype(x), 1j) if dtypes.is_complex(y.dtype) else float_dtype(x)
    if block is None:
        return constant(np.zeros_like(x._raw, dtype, shape=y.shape + x.shape))
    return as_input(block).reshape(y.shape + x.shape).astype(dtype, copy=False)


def hessian(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The function that gives all second derivatives of `fun`, with shape O + I + I.

    >>> hessian(lambda x: x[0] ** 2 * x[1])(np.array([3.0, 5.0]))
    array([[10.,  6.],
           [ 6.,  0.]])
    """
    return jacobian(jacobian(fun, argnums, has_aux), argnums, has_aux)


def hvp(fun: Callable[..., Any], primals: Any = None, tangents: Any = None) -> Any:
    """The Hessian of `fun` times a vector, at the cost of a few gradients. No Hessian is formed.

    `hvp(fun, primals, tangents)` takes tuples as `jvp` does, and gives a tuple with one entry per
    primal. With a single argument and vector in their place, it gives the one product.
    `hvp(fun)` is the function `(x, v, *args)` that SciPy's optimizers take as `hessp`.

    >>> hvp(lambda x: np.sum(x**3), np.array([1.0, 2.0]), np.array([1.0, 0.0]))
    array([6., 0.])
    """

    def product(x: Tree, v: Tree, *args: Any, **kwargs: Any) -> Tree:
        caller = Caller.passing(x, v, args, kwargs)
        call = Recording(lambda x: grad(fun)(x, *args, **kwargs), x, caller, False, "hvp")
        vs = derivatives_like(call.inputs, call.in_structure, v, "hvp: the vector")
        vs = [d for d, leaf in zip(vs, call.inputs, strict=True) if isinstance(leaf, Variable)]
        # The Hessian is symmetric, so pulling the vector back gives the product.
        return caller.release_all(call.in_structure, call.pull(vs, caller.differentiates))

    if primals is None and tangents is None:
        return product
    if primals is None or tangents is None:
        raise TypeError("hvp: give both a point and a vector, or neither")
    if type(primals) is tuple:
        return hvp(lambda xs: fun(*xs))(primals, tangents)
    return product(primals, tangents)
