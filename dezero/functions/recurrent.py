"""The two halves of an LSTM's time step, each as one operation."""

from collections.abc import Sequence
from typing import Any

from dezero.core.operation import Operation
from dezero.core.variable import Variable
from dezero.cuda import Array
from dezero.kernels import recurrent

__all__ = ["lstm_cell"]


class Gates(Operation):
    """x @ Wx + b + h @ Wh for each triple `Wx, b, Wh`, stacked on a new first axis."""

    def forward(self, x: Array, h: Array, *params: Array) -> Array:
        return recurrent.gates(x, h, *params)

    def vjp(
        self, needs: Sequence[bool], gy: Array, y: Array, x: Array, h: Array, *params: Array
    ) -> list[Array]:
        gxs: list[Array] = [None] * len(needs)
        if needs[0]:
            gxs[0] = recurrent.gates_backward_input(gy, *params[0::3])
        if needs[1]:
            gxs[1] = recurrent.gates_backward_input(gy, *params[2::3])
        if any(needs[2:]):
            gxs[2::3], gxs[3::3], gxs[4::3] = recurrent.gates_backward_params(gy, x, h)
        return gxs


class LSTMCell(Operation):
    """The new h and c, from the gates before their activations and the old c."""

    def forward(self, z: Array, c: Array) -> tuple[Array, Array]:
        if z.shape != (4, *c.shape):
            raise ValueError(f"lstm_cell: gates of shape {z.shape} do not fit a state {c.shape}")
        h, c, *self.cache = recurrent.lstm_cell(z, c)
        return h, c

    def vjp(
        self, needs: Sequence[bool], gy: Any, y: Any, z: Array, c: Array
    ) -> tuple[Array, Array]:
        kept = self.cache or recurrent.lstm_cell(z, c)[2:]
        return recurrent.lstm_cell_backward(*gy, *kept, c)


def lstm_cell(z: Any, c: Any) -> tuple[Variable, Variable]:
    """One step of an LSTM: the new `h` and `c`, each (N, H).

    `z` (4, N, H) holds the forget, input, output and update gates before their activations.
    """
    h, c = LSTMCell()(z, c)
    return h, c
