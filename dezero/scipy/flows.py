"""The derivatives of the solution of y' = f(t, y), by y0, the times and whatever f reads.

Each derivative is another differential equation, with its own control of the error:

- A tangent is solved beside y. The pair is a Flow again, so it has derivatives too.
- A gradient comes from the adjoint equation, backward in time. A derivative of that gradient is
  a gradient of a tangent, as second derivatives are symmetric.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dezero import dtypes, trees
from dezero.autodiff.forward import Pushing
from dezero.autodiff.partial import PartialPass
from dezero.core.backward import BackwardPass
from dezero.core.config import using_state
from dezero.core.node import Node, next_number
from dezero.core.operation import Identity, operands
from dezero.core.user_backward import as_view
from dezero.core.variable import Variable, as_input, constant, raw
from dezero.cuda import Array
from dezero.ir.batched import reopened
from dezero.scipy.callbacks import along
from dezero.scipy.stepping import Control, Trajectory, magnitude, solve_adjoint


class Equation(NamedTuple):
    """y' = f(t, y), for a vector y.

    Attributes:
        f: Takes and gives Variables. `t` is a number, unless the times are differentiated.
        sources: The Nodes with derivatives that `f` reads.
        check: Raises if `f` is no longer the function that it was.
    """

    f: Callable[[Any, Variable], Variable]
    sources: Sequence[Node]
    check: Callable[[], None]
    control: Control

    def trajectory(self, y0: Array, t: Array, *others: Array) -> Trajectory:
        """The solution, on plain values. Under `vmap` it is a batch if any of these is."""
        self.check()
        with using_state(enable_backprop=True, record=False, observers=()):
            return Trajectory(lambda t, y: raw(self.f(t, constant(y))), y0, t, self.control, others)


class Flow(Pushing):
    """The known `values` (T, N) of a solution at the times t (T,), of which the first is y0's."""

    def __init__(self, equation: Equation, values: Array) -> None:
        self.equation, self.values = equation, values

    def at(self, y0: Any, t: Any) -> Variable:
        """The values as a Variable. New Nodes tell y0 and t from the same ones in a closure."""
        return self(Identity()(y0), Identity()(t), *operands(self.equation.sources))

    def forward(self, *xs: Array) -> Array:
        return self.values

    def push(self, tangents: Sequence[Any], xs: Any, ys: Any, create_graph: bool) -> Any:
        return [self.tangent(xs, tangents)]

    def pull(self, backward: BackwardPass, needs: Any, gys: Any, xs: Any, ys: Any) -> Any:
        _check_unchanged(xs, self.sources)
        with reopened([self.values]):
            if not backward.create_graph:
                return self.gradients(gys[0], xs, needs)
            return Gradients(self, needs).of(gys[0], xs)

    def tangent(self, xs: Sequence[Node], tangents: Sequence[Any]) -> Any:
        """The tangent of the values, as a Variable."""
        (y0, t), (dy0, dt, *moves), equation = operands(xs[:2]), tangents, self.equation
        dy0, n = np.zeros_like(raw(y0)) if dy0 is None else dy0, y0.size
        if dt is not None:
            dy0 = dy0 - equation.f(t[0], y0) * dt[0]
        scale = magnitude([dy0, *[d for d in moves if d is not None]])  # as atol is for size 1
        moving = {x: d / scale for x, d in zip(xs[2:], moves, strict=True) if d is not None}

        def both(t: Any, pair: Variable) -> Any:
            y, dy = pair[:n], pair[n:]
            return np.concatenate(along(lambda: equation.f(t, y), [(y._node, dy), *moving.items()]))

        sources = [*xs[2:], *[d._node for d in moving.values()]]
        pair = equation._replace(f=both, sources=sources)
        start = np.concatenate([y0, dy0 / scale])
        values = pair.trajectory(raw(start), raw(t), self.values, scale).at(raw(t))
        solution = Flow(pair, values).at(start, t)
        dys = solution[:, n:] * scale
        if dt is None:
            return dys
        return dys + np.stack(list(map(equation.f, t, solution[:, :n]))) * dt[:, None]

    def gradients(self, gys: Array, xs: Sequence[Node], needs: Sequence[bool]) -> list[Any]:
        """The gradients on plain values, by the adjoint method."""
        equation, y0, times = self.equation, xs[0].data, xs[1].data
        targets = [x for x, need in zip(xs[2:], needs[2:], strict=True) if need]
        trajectory = equation.trajectory(y0, times, self.values)

        def slopes(t: float, state: Array, adjoint: Array) -> list[Any]:
            y = Variable(state)
            ends, result = [y._node, *targets], equation.f(t, y)._node
            found = PartialPass([result], ends, False, y._node.number).gradients([-adjoint])
            return list(map(found.get, ends))

        zeros = [np.zeros(x.data.shape, dtypes.float_dtype(x.data.dtype)) for x in targets]
        with using_state(enable_backprop=True, record=True, observers=(), variable_class=None):
            gy0, *totals = solve_adjoint(slopes, trajectory, times, gys, zeros)
            gt = None
            if needs[1]:  # a later start takes away what a later end adds
                speeds = raw(np.stack(list(map(equation.f, times, constant(self.values)))))
                gt = (gys * speeds).sum(1) - (np.arange(len(times)) == 0) * (gy0 @ speeds[0])
        found = dict(zip(targets, totals, strict=True))
        return [gy0, gt, *map(found.get, xs[2:])]


class Gradients(Pushing):
    """The gradients that are `wanted` of a Flow, from that of its values and from its inputs."""

    def __init__(self, flow: Flow, wanted: Sequence[bool]) -> None:
        self.flow, self.wanted = flow, list(wanted)

    def of(self, gys: Any, xs: Sequence[Node]) -> list[Any]:
        """One gradient, a Variable or None, for each input of the Flow."""
        found = self.flow.gradients(raw(gys), xs, self.wanted)
        pairs = zip(self._picked(found), self._picked(xs), strict=True)
        self.values = tuple(dtypes.as_derivative(g, x.data.dtype) for g, x in pairs)
        return self._placed(trees.contents(self(gys, *operands(xs))))

    def forward(self, *xs: Array) -> tuple[Array, ...]:
        return self.values

    def _picked(self, items: Sequence[Any]) -> list[Any]:
        return [item for item, want in zip(items, self.wanted, strict=True) if want]

    def _placed(self, items: Sequence[Any]) -> list[Any]:
        rest = iter(items)
        return [next(rest) if want else None for want in self.wanted]

    def _second_order(
        self, xs: Sequence[Node], directions: Sequence[Any], needs: Sequence[bool], graph: bool
    ) -> list[Any]:
        """The Flow's tangent along `directions`, then the gradients of that tangent."""
        with (
            using_state(enable_backprop=True, record=True),
            reopened([self.flow.values, *self.values]),
        ):
            directions = [None if d is None else Identity()(as_input(d)) for d in directions]
            first_number = next_number()
            dys = self.flow.tangent(xs[1:], directions)
            targets = [x for x, need in zip(xs[1:], needs, strict=True) if need]
            inner = PartialPass([dys._node], targets, graph, first_number)
            found = inner.gradients(operands(xs[:1]))
        return [dys if graph else as_view(raw(dys)), *map(found.get, xs[1:])]

    def pull(self, backward: BackwardPass, needs: Any, gys: Any, xs: Any, ys: Any) -> Any:
        _check_unchanged(xs, self.sources)
        return self._second_order(xs, self._placed(gys), needs[1:], backward.create_graph)

    def push(self, tangents: Sequence[Any], xs: Any, ys: Any, create_graph: bool) -> Any:
        terms = []
        if tangents[0] is not None:
            terms.append(Gradients(self.flow, self.wanted).of(tangents[0], xs[1:]))
        if any(d is not None for d in tangents[1:]):
            terms.append(self._second_order(xs, tangents[1:], self.wanted, create_graph)[1:])
        sums = [[d for d in parts if d is not None] for parts in zip(*terms, strict=True)]
        return [sum(parts) if parts else None for parts in self._picked(sums)]


def _check_unchanged(xs: Sequence[Node], recorded: Sequence[Node]) -> None:
    for x, node in zip(xs, recorded, strict=True):
        if x is not node:
            raise RuntimeError(x.data.message)  # its .data was overwritten since
