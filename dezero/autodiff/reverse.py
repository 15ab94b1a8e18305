"""Reverse mode as a transform: record one call, then pull cotangents back through it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dezero import dtypes, trees
from dezero.autodiff.arguments import (
    Caller,
    Tree,
    as_value,
    derivatives_like,
    float_dtype,
    handed_over,
    is_fixed,
    select,
    settled,
    split_aux,
    zeros_for,
)
from dezero.autodiff.border import inside_transform
from dezero.autodiff.partial import PartialPass, node_of
from dezero.core.config import using_state
from dezero.core.variable import Variable, as_input, constant, raw


class Recording:
    """One call of `f(argument)`, with the graph from its inputs to its outputs.

    The inputs are Variables that exist for this call alone. That keeps nested transforms apart:
    whatever else `f` reads is a constant here, even the Variable that an input came from.
    """

    def __init__(
        self, f: Callable[[Tree], Any], argument: Tree, caller: Caller, has_aux: bool, name: str
    ) -> None:
        leaves, self.in_structure = trees.flatten(argument)
        self.inputs = [caller.admit(x, name) for x in leaves]
        pairs = zip(self.inputs, leaves, strict=True)
        self.targets = [x for x, leaf in pairs if not is_fixed(leaf)]
        for x in self.targets:
            x.requires_grad = True
        with inside_transform(enable_backprop=True, record=True) as border:
            result = f(trees.unflatten(self.in_structure, handed_over(self.inputs, leaves)))
            output, self.aux = split_aux(settled(result), has_aux, name)
            leaves, self.out_structure = trees.flatten(output)
            self.outputs = [as_value(y, f"{name}: the function's result") for y in leaves]
            border.check(self.outputs)

    def pull(self, cotangents: Sequence[Any], create_graph: bool) -> list[Any]:
        """A gradient for each leaf of the argument, from a cotangent or None for each output."""
        found = self.pull_targets(cotangents, create_graph)
        by_id = {id(x): gx for x, gx in zip(self.targets, found, strict=True) if gx is not None}
        return [as_input(by_id[id(x)]) if id(x) in by_id else zeros_for(x) for x in self.inputs]

    def pull_targets(self, cotangents: Sequence[Any], create_graph: bool) -> list[Any]:
        """A gradient for each target, with None for zero."""
        seeds = list(map(dtypes.conjugated, cotangents))
        found = gradients(self.outputs, seeds, self.targets, create_graph)
        return list(map(dtypes.conjugated, found))


def gradients(
    outputs: Sequence[Any], cotangents: Sequence[Any], targets: Sequence[Any], create_graph: bool
) -> list[Any]:
    """For each target its gradient, a Variable if `create_graph`; None where there is none.

    Complex cotangents and gradients are conjugated, as they are inside a backward pass.
    """
    nodes = list(map(node_of, targets))
    backward = PartialPass(list(map(node_of, outputs)), list(filter(None, nodes)), create_graph)
    return list(map(backward.gradients(cotangents).get, nodes))


def transposed(
    linear: Callable[[list[Any]], Sequence[Any]], likes: Sequence[Any], name: str
) -> Callable[[Sequence[Any], bool], list[Any]]:
    """The transpose of a linear map: a pushforward from a pullback, or the other way round.

    `linear` takes a Variable like each floating Variable of `likes`, and None for the rest. The
    transpose takes a value or None for each of its results, and `create_graph`.
    """
    floating = [isinstance(x, Variable) and dtypes.is_differentiable(x.dtype) for x in likes]
    probes = [
        Variable(np.zeros_like(x._raw)) if use else None
        for x, use in zip(likes, floating, strict=True)
    ]
    # Only the graph is wanted. Its values may well be 0 * inf.
    with using_state(enable_backprop=True, record=True), np.errstate(invalid="ignore"):
        images = linear(probes)
    if any(type(y) is np.ndarray and (abs(y) > 0).any() for y in map(raw, images)):
        raise RuntimeError(
            f"{name} is not linear: it turns zeros into something else. Multiply by the "
            "gradient or the tangent that it is given"
        )

    def transpose(values: Sequence[Any], create_graph: bool) -> list[Any]:
        seeds = [
            None if v is None or image is None else np.broadcast_to(v, image.shape)
            for image, v in zip(images, values, strict=False)
        ]
        return gradients(images[: len(seeds)], seeds, probes, create_graph)

    return transpose


def value_and_grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """Like `grad`, but the new function returns `(value, gradient)`.

    With `has_aux` that is `((value, aux), gradient)`.

    >>> value_and_grad(lambda x: x**3)(2.0)
    (array(8.), array(12.))
    """

    @functools.wraps(fun, updated=())
    def evaluate(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        caller = Caller.passing(args, kwargs)
        call = Recording(*select(fun, argnums, args, kwargs, "grad"), caller, has_aux, "grad")
        y = _scalar_output(call)
        grads = call.pull([np.ones_like(y._raw, float_dtype(y))], caller.differentiates)
        if caller.differentiates:  # two gradients may be one Variable, or a read-only view
            grads = [g if g is None or g._raw is None else _own(g) for g in grads]
        value = (caller.release(y), caller.release_tree(call.aux)) if has_aux else caller.release(y)
        return value, caller.release_all(call.in_structure, grads)

    return evaluate


def _own(gradient: Variable) -> Variable:
    gradient = gradient.copy()
    gradient.requires_grad = True  # even if constant, it is there to be differentiated
    return gradient


def _scalar_output(call: Recording) -> Variable:
    if call.out_structure is not None:
        raise TypeError(
            f"grad: the function must return one number, not {call.out_structure.kind.__name__}. "
            "To return more beside it, pass has_aux=True"
        )
    if call.outputs[0].size != 1:
        raise TypeError(
            f"grad: the function must return one number, not shape {call.outputs[0].shape}. "
            "Sum its result, or use jacobian or vjp"
        )
    if dtypes.is_complex(call.outputs[0].dtype):
        raise TypeError(
            f"grad: the function must return a real number, not {call.outputs[0].dtype}. Take "
            "y.real, y.imag or abs(y), or use jvp or vjp"
        )
    return call.outputs[0]


def grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The function that gives the gradient of `fun`, which returns one number.

    Numbers and arrays in give arrays out. If a Variable or a Layer is among the arguments, the
    results are Variables that can be differentiated further. No `.grad` is touched.

    >>> grad(lambda p: p["a"] * np.sin(p["b"]))({"a": 2.0, "b": 0.0})
    {'a': array(0.), 'b': array(2.)}

    Args:
        fun: A function of numbers, arrays, or trees of them.
        argnums: The position of the argument to differentiate by. A tuple of positions gives a
            tuple of gradients. Each has the structure and the shapes of its argument.
        has_aux: `fun` returns `(number, aux)`, and the new function `(gradient, aux)`.
    """
    both = value_and_grad(fun, argnums, has_aux)

    @functools.wraps(fun, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, grads = both(*args, **kwargs)
        return (grads, value[1]) if has_aux else grads

    return gradient


def vjp(fun: Callable[..., Any], *primals: Tree, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)` and its pullback, then `aux` if `has_aux`.

    The pullback takes a cotangent with the structure and the shapes of the output, and returns a
    tuple with one gradient per primal. It may be called many times.

    >>> y, pullback = vjp(lambda a, b: a * b, 2.0, 5.0)
    >>> pullback(1.0)
    (array(5.), array(2.))
    """
    caller = Caller.passing(primals)
    # The pullback outlives this call, and the caller may refill its arrays meanwhile.
    leaves, structure = trees.flatten(primals)
    leaves = [x.copy() if type(x) is np.ndarray else x for x in leaves]
    argument = primals if caller.variables else trees.unflatten(structure, leaves)
    call = Recording(lambda args: fun(*args), argument, caller, has_aux, "vjp")

    def pullback(cotangent: Tree) -> tuple[Any, ...]:
        user = Caller.passing(cotangent, variables=caller.variables)
        gys = derivatives_like(call.outputs, call.out_structure, cotangent, "vjp: the cotangent")
        return user.release_all(call.in_structure, call.pull(gys, user.differentiates))

    ys = call.outputs if caller.variables else [constant(y._raw.copy()) for y in call.outputs]
    output = caller.release_all(call.out_structure, ys)
    return (output, pullback, caller.release_tree(call.aux)) if has_aux else (output, pullback)
