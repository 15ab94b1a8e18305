"""Derivatives that users state themselves, as a pullback or as a pushforward.

A rule runs on raw values, which is all that a first derivative needs. A derivative of that
derivative takes the first of these that works:

1. The rule runs again on Variables, so that what it keeps for its linear map is in the graph.
2. The first linear map runs on Variables. It can be transposed, but not differentiated further.
3. The result is opaque: its value is right, and differentiating it raises.
"""

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import CellType
from typing import Any, ClassVar

import numpy as np

from dezero import cuda, dtypes, trees
from dezero.autodiff.arguments import Tree, agree, derivatives_like, float_dtype, is_numeric
from dezero.autodiff.arrays import like_arrays
from dezero.autodiff.border import inside_transform, on_plain_values
from dezero.autodiff.forward import Pushing
from dezero.autodiff.reverse import transposed
from dezero.core.backward import BackwardPass
from dezero.core.config import compiled_call
from dezero.core.function import Opaque
from dezero.core.node import Node
from dezero.core.operators import ArrayLike
from dezero.core.user_backward import Followed, as_view, follow
from dezero.core.variable import Variable, as_input, as_operand, raw
from dezero.cuda import Array
from dezero.ir.batched import reopened

Rule = Callable[..., tuple[Any, Callable[..., Any]]]


class _Custom(Pushing):
    """One call of a rule. Inputs are the Variables among the arguments; outputs are floating."""

    kind: ClassVar[str]
    part: ClassVar[str]

    def __init__(self, rule: Rule, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.rule, self.kwargs = rule, kwargs
        self.name = f"{self.kind} {getattr(rule, '__name__', type(rule).__name__)}"
        self.title = f"{self.name}: the {self.part}"
        self.arguments, self.in_structure = trees.flatten(args)
        self.in_places = [i for i, x in enumerate(self.arguments) if isinstance(x, ArrayLike)]

    def run(self) -> Tree:
        """The rule's output, with this node behind its floating leaves."""
        inputs = [self.arguments[i] for i in self.in_places]
        self.arguments = [raw(x) for x in self.arguments]
        with on_plain_values():
            output, self.linear = self._call_rule(self.arguments)
        leaves, self.out_structure = trees.flatten(output)
        if not inputs and not any(map(_moves, leaves)):
            return output
        if any(map(_moves, leaves)):
            raise TypeError(
                f"{self.name}: the output depends on a Variable that is no positional argument, "
                "which would get no gradient. Pass it as one, or take its .data"
            )
        leaves = [as_operand(raw(y)) if _is_floating(y) else raw(y) for y in leaves]
        self.results, self.out_places = leaves, [i for i, y in enumerate(leaves) if _is_floating(y)]
        outputs = trees.contents(like_arrays(self(*inputs), inputs)) if self.out_places else []
        return trees.unflatten(self.out_structure, _placed(leaves, self.out_places, outputs))

    def _call_rule(self, arguments: Sequence[Any]) -> tuple[Any, Callable[..., Any]]:
        pair = self.rule(*trees.unflatten(self.in_structure, arguments), **self.kwargs)
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and callable(pair[1])):
            raise TypeError(f"{self.name}: the rule must return a pair (output, {self.part})")
        return pair[0], pair[1]

    def forward(self, *xs: Array) -> tuple[Array, ...]:
        return tuple(self.results[i] for i in self.out_places)

    def release(self) -> None:
        super().release()
        del self.linear, self.arguments, self.results

    def apply(self, linear: Callable[..., Any], derivatives: Sequence[Any]) -> list[Any]:
        """Call the rule's linear map, with a derivative or None for each of its Variables."""
        raise NotImplementedError

    def derive(
        self,
        derivatives: Sequence[Any],
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        on_variables: bool,
    ) -> list[Any]:
        """`apply` on raw values or, so that the result has the right derivatives, on Variables."""
        with reopened(self.results):
            if not on_variables:
                with on_plain_values():
                    return [raw(d) for d in self.apply(self.linear, list(map(raw, derivatives)))]
            inputs, outputs = list(map(follow, inputs)), list(map(follow, outputs))
            moving = [x for x in inputs if _moves(x)]
            # Errors mean code that needs raw values. A real fault is raised again by the last run.
            with inside_transform(variable_class=Followed):
                with suppress(Exception):
                    linear = self._traced(inputs, outputs) if moving else self.linear
                    return self._connected(self.apply(linear, derivatives), ())
                with suppress(Exception):
                    return self._connected(self.apply(self.linear, derivatives), moving)
        sources = [*moving, *(d for d in derivatives if d is not None)]
        return self._connected(self.derive(derivatives, inputs, outputs, False), sources)

    def _traced(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Any:
        """The linear map as a function of the inputs."""
        output, linear = self._call_rule(_placed(self.arguments, self.in_places, inputs))
        again = [y for i, y in enumerate(trees.flatten(output)[0]) if i in self.out_places]
        if not agree(again, self.forward()):
            raise ValueError("the rule is not repeatable")
        # Where the map reads the output, its derivative is the rule's, not that of the rule's code.
        real = dict(zip(map(id, again), outputs, strict=True))
        real = {key: y for key, y in real.items() if key not in set(map(id, inputs))}
        shared = set(map(id, _cells(self.linear)))  # from outside the rule
        for cell in _cells(linear):
            leaves, structure = trees.flatten(cell.cell_contents)
            if id(cell) not in shared and any(id(x) in real for x in leaves):
                cell.cell_contents = trees.unflatten(
                    structure, [real.get(id(x), x) for x in leaves]
                )
        return linear

    def _connected(self, results: Sequence[Any], unknown: Sequence[Variable]) -> list[Any]:
        """The results as Variables, whose derivatives toward `unknown` raise."""
        message = (
            f"{self.name} cannot be differentiated in this mode, because the rule or its "
            f"{self.part} leaves NumPy's functions, or does not give the same result twice"
        )

        def connected(d: Any) -> Any:  # a factor, because a transpose would drop a term
            d = d * Opaque(np.ones_like(raw(d)), message)(*unknown) if unknown else as_input(d)
            return Variable.new_handle(d._node)  # one that is not Followed

        return [None if d is None else connected(d) for d in results]


class CustomVJP(_Custom):
    """A call of a `custom_vjp` rule."""

    kind, part = "custom_vjp", "pullback"

    def apply(self, linear: Callable[..., Any], derivatives: Sequence[Any]) -> list[Any]:
        cotangents = _filled(self.results, self.out_places, derivatives)
        gxs = linear(trees.unflatten(self.out_structure, cotangents))
        count = len(self.in_structure.children if self.in_structure else ())
        if type(gxs) not in (tuple, list) or len(gxs) != count:
            got = f"{len(gxs)} entries" if type(gxs) in (tuple, list) else type(gxs).__name__
            raise ValueError(
                f"{self.name}: the pullback must return a tuple with one entry per argument "
                f"({count}), not {got}"
            )
        what = f"{self.title}'s result"
        return _picked(self.arguments, self.in_places, self.in_structure, gxs, what)

    def pull(self, backward: BackwardPass, needs: Any, gys: Any, xs: Any, ys: Any) -> Any:
        gxs = self.derive(gys, _variables(xs), _variables(ys), backward.create_graph)
        return list(map(as_view, gxs))

    def push(self, tangents: Any, xs: Any, ys: Any, create_graph: bool) -> Any:
        inputs, outputs = _variables(xs), _variables(ys)
        at = inputs if create_graph else [x.detach() for x in inputs]
        pushforward = transposed(
            lambda gys: self.derive(gys, at, outputs, True), outputs, self.title
        )
        return pushforward(tangents, create_graph)


class CustomJVP(_Custom):
    """A call of a `custom_jvp` rule."""

    kind, part = "custom_jvp", "pushforward"

    def apply(self, linear: Callable[..., Any], derivatives: Sequence[Any]) -> list[Any]:
        tangents = _filled(self.arguments, self.in_places, derivatives)
        dy = linear(*trees.unflatten(self.in_structure, tangents))
        what = f"{self.title}'s result"
        return _picked(self.results, self.out_places, self.out_structure, dy, what)

    def push(self, tangents: Any, xs: Any, ys: Any, create_graph: bool) -> Any:
        return self.derive(tangents, _variables(xs), _variables(ys), create_graph)

    def pull(self, backward: BackwardPass, needs: Any, gys: Any, xs: Any, ys: Any) -> Any:
        inputs, outputs, create_graph = _variables(xs), _variables(ys), backward.create_graph
        at = inputs if create_graph else [x.detach() for x in inputs]
        with reopened(self.results):
            likes = [x if need else None for x, need in zip(inputs, needs, strict=True)]
            pullback = transposed(
                lambda dxs: self.derive(dxs, at, outputs, True), likes, self.title
            )
            self._check_linear(likes)
            return pullback(gys, create_graph)

    def _check_linear(self, likes: Sequence[Any]) -> None:
        """A transpose sees only the slope at zero, where `dx * dx` or `abs(dx)` has none."""

        def tangent(i: int, x: Any) -> Any:
            if x is None or not _is_floating(x):
                return None
            wave = np.cos(cuda.get_array_module(x).arange(i, i + x.size))
            return wave.reshape(x.shape).astype(x.dtype)

        def image(scale: float) -> list[Any]:
            dys = self.derive([dx if dx is None else dx * scale for dx in dxs], (), (), False)
            return [dy / scale for dy in dys if dy is not None]

        dxs = [tangent(i, x) for i, x in enumerate(likes)]
        with np.errstate(all="ignore"):
            if not agree(image(-0.5), image(1.0)):
                raise RuntimeError(
                    f"{self.title} is not linear in the tangents, so reverse mode cannot transpose "
                    "it. Multiply each tangent by a derivative that is computed from the arguments"
                )


def _variables(nodes: Sequence[Node]) -> list[Variable]:
    return list(map(Variable.new_handle, nodes))


def _moves(x: Any) -> bool:
    return isinstance(x, Variable) and x._carries_derivative()


def _is_floating(x: Any) -> bool:
    return is_numeric(x) and dtypes.is_differentiable(as_operand(x).dtype)


def _cells(function: Any) -> list[CellType]:
    return [cell for cell in getattr(function, "__closure__", None) or () if cell != CellType()]


def _placed(leaves: Sequence[Any], places: Sequence[int], new: Sequence[Any]) -> list[Any]:
    replaced = dict(zip(places, new, strict=True))
    return [replaced.get(i, leaf) for i, leaf in enumerate(leaves)]


def _filled(values: Sequence[Any], places: Sequence[int], given: Sequence[Any]) -> list[Any]:
    """A derivative for each value: a copy of the given one, else zeros, else None."""

    def derivative(x: Any, d: Any) -> Any:
        if d is not None:
            return d.copy()  # the user's code may change it in place
        return np.zeros_like(as_operand(x), float_dtype(as_operand(x))) if is_numeric(x) else None

    return list(map(derivative, values, _placed([None] * len(values), places, given)))


def _picked(
    values: Sequence[Any], places: Sequence[int], structure: Any, tree: Tree, what: str
) -> list[Any]:
    """The derivatives at `places`, out of a tree that the user's code returned."""
    wanted = _placed([None] * len(values), places, [values[i] for i in places])
    found = derivatives_like(wanted, structure, tree, what, real_part=True)
    return [found[i] for i in places]


def _run(kind: type[_Custom], rule: Rule, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tree:
    return kind(rule, args, kwargs).run()


def _decorate(kind: type[_Custom], rule: Rule) -> Callable[..., Any]:
    if not callable(rule):
        raise TypeError(f"{kind.kind}: the rule must be a function, not {type(rule).__name__}")

    @functools.wraps(rule, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        if (call := compiled_call.get()) and call.takes(rule):
            return call.run(rule, _run, kind, rule, args, kwargs)
        return _run(kind, rule, args, kwargs)

    return function


def custom_vjp(rule: Rule) -> Callable[..., Any]:
    """A function whose derivative is a pullback of your own.

    `rule(*args)` gets raw values and returns `(output, pullback)`. `pullback(cotangent)` returns
    a tuple with one entry per argument, in its structure and shapes; None stands for no gradient.
    Arguments and output may be trees. Keyword arguments are settings, which get no gradient.
    Complex cotangents and gradients are the conjugates of those of `vjp`, so that the pullback of
    a holomorphic function is the same as for real numbers.

    >>> from dezero import grad
    >>> @custom_vjp
    ... def clip_gradient(x, limit):
    ...     return x, lambda g: (np.clip(g, -limit, limit), None)
    >>> grad(lambda x: 10 * clip_gradient(x, 2.0))(1.0)
    array(2.)
    """
    return _decorate(CustomVJP, rule)


def custom_jvp(rule: Rule) -> Callable[..., Any]:
    """A function whose derivative is a pushforward of your own.

    `rule(*args)` gets raw values and returns `(output, pushforward)`. `pushforward(*tangents)`
    takes one tangent per argument, and returns the output's. It must be linear in them: reverse
    mode runs its transpose.

    >>> from dezero import grad
    >>> @custom_jvp
    ... def log1pexp(x):
    ...     return np.logaddexp(0, x), lambda dx: dx / (1 + np.exp(-x))
    >>> grad(log1pexp)(1000.0)
    array(1.)
    """
    return _decorate(CustomJVP, rule)
