"""Recurrent networks: an LSTM's time step, and a whole sequence, each as one operation."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from dezero.core.backward import BackwardPass
from dezero.core.operation import Operation
from dezero.cuda import Array
from dezero.kernels import recurrent, sequence
from dezero.kernels.cells import CELLS
from dezero.kernels.linear import linear, linear_backward_input, linear_backward_weight
from dezero.kernels.reduction import sum_to

__all__ = ["LSTMStep"]


MAX_WAITING_STEPS = 64


class _Waiting:
    """Steps of one LSTM whose weights' gradients are still to be computed.

    Attributes:
        steps: The gradient of the gates, x and h of each.
        to_h: All Wh, transposed and one below the other, for the gradient of h.
    """

    def __init__(self, weights: list[Array]) -> None:
        self.steps: list[tuple[Array, Array, Array]] = []
        self.to_h = np.concatenate(weights, axis=1).T.copy()


_handed_to: WeakKeyDictionary[BackwardPass, dict["LSTMStep", _Waiting]] = WeakKeyDictionary()


class LSTMStep(Operation):
    """The new h and c from x, h, c and the twelve parameters that `kernels.recurrent` lists."""

    takes_complex = True

    def forward(self, x: Array, h: Array, c: Array, *params: Array) -> tuple[Array, Array]:
        h, c, *self.cache = recurrent.lstm(x, h, c, *params)
        return h, c

    def vjp(self, needs: Sequence[bool], gy: Any, y: Any, *xs: Array) -> list[Array]:
        kept = self.cache or recurrent.lstm(*xs)[2:]
        gc, gz = recurrent.lstm_cell_backward(xs[2], *gy, *kept)
        gx = recurrent.through_gates(gz, xs[3::3]) if needs[0] else None
        gh = recurrent.through_gates(gz, xs[5::3])
        return [gx, gh, gc, *recurrent.params_backward(gz, *xs[:2])]

    def pull(self, backward: BackwardPass, needs: Any, gys: Any, xs: Any, ys: Any) -> Any:
        """`vjp`, but a step leaves the gradients of the weights to the step before it.

        The first then computes them for all, in a few large products rather than many small ones.
        """
        handed = _handed_to.setdefault(backward, {})
        earlier, waiting = self._earlier_step(backward, needs, gys), handed.pop(self, None)
        if earlier is None and waiting is None:
            return super().pull(backward, needs, gys, xs, ys)
        x, h, c, *params = [node.data for node in xs]
        waiting = waiting or _Waiting(params[2::3])
        gy = [np.zeros_like(c) if g is None else g for g in gys]
        gc, gz = recurrent.lstm_cell_backward(c, *gy, *self.cache)
        gx = recurrent.through_gates(gz, params[0::3]) if needs[0] else None
        gxs = [gx, linear(gz, waiting.to_h, None), gc]
        waiting.steps.append((gz, x, h))
        if earlier is None or earlier in handed or len(waiting.steps) == MAX_WAITING_STEPS:
            rows = map(np.concatenate, zip(*waiting.steps, strict=True))
            return gxs + recurrent.params_backward(*rows)
        handed[earlier] = waiting
        return gxs

    def _earlier_step(self, backward: BackwardPass, needs: Any, gys: Any) -> "LSTMStep | None":
        """The step that made h, if it has the same weights and this plain pass will reach it."""
        if backward.create_graph or backward.observers or not needs[1]:
            return None
        h = self.sources[1]
        earlier = None if h in backward.ends else h.creator
        if not (type(earlier) is type(self) is LSTMStep and earlier.time == self.time):
            return None
        plain = type(h.data) is np.ndarray and all(g is None or type(g) is np.ndarray for g in gys)
        return earlier if plain and earlier.sources[3:] == self.sources[3:] else None


class Recurrence(Operation):
    """y and the last state, from x, Wx, b, Wh and the first state: see `kernels.sequence`."""

    def __init__(self, cell: str, lengths: Array | None = None, reverse: bool = False) -> None:
        self.cell, self.settings = cell, (lengths, cell, reverse)

    def forward(self, x: Array, Wx: Array, b: Array, Wh: Array, *state: Array) -> tuple[Array, ...]:
        kind, size = CELLS[self.cell], len(Wh)
        expected = [(x.shape[2], kind.gates * size), (kind.terms * size,)]
        expected += [(size, kind.gates * size), *[(len(x), size)] * kind.states]
        if [v.shape for v in (Wx, b, Wh, *state)] != expected:
            raise ValueError(f"Wx, b, Wh and the state must have the shapes {expected}")
        *outputs, gates, kept = sequence.sequence(x, Wx, b, Wh, *self.settings, *state)
        self.cache = gates, kept
        return tuple(outputs)

    def vjp(self, needs: Sequence[bool], gy: Any, y: Any, *xs: Array) -> list[Array]:
        x, Wx, b, Wh, *state = xs
        gates, kept = self.cache or sequence.sequence(x, Wx, b, Wh, *self.settings, *state)[-2:]
        gterms, *gstate = sequence.sequence_backward(
            gy[0], Wh, gates, kept, *self.settings, *gy[1:]
        )
        from_x, earlier_h = gterms[..., : Wx.shape[1]], kept[..., : len(Wh)]
        rules = (
            lambda: linear_backward_input(from_x, Wx),
            lambda: linear_backward_weight(from_x, x),
            lambda: sum_to(gterms, b.shape),
            lambda: sequence.terms_from_h(
                linear_backward_weight(gterms, earlier_h), CELLS[self.cell]
            ),
        )
        return [rule() if need else None for rule, need in zip(rules, needs, strict=False)] + gstate
