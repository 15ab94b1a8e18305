"""An LSTM's time step as one operation."""

from collections.abc import Sequence
from typing import Any

from dezero.core.operation import Operation
from dezero.cuda import Array
from dezero.kernels import recurrent


class LSTMStep(Operation):
    """The new h and c from x, h, c and the twelve parameters that `kernels.recurrent` lists."""

    def forward(self, x: Array, h: Array, c: Array, *params: Array) -> tuple[Array, Array]:
        h, c, *self.cache = recurrent.lstm(x, h, c, *params)
        return h, c

    def vjp(self, needs: Sequence[bool], gy: Any, y: Any, *xs: Array) -> list[Array]:
        kept = self.cache or recurrent.lstm(*xs)[2:]
        gxs = list(recurrent.lstm_backward(*xs[:3], *gy, *kept, *xs[5::3]))
        gxs[:4] = [recurrent.through_gates(gxs[:4], list(xs[3::3])) if needs[0] else None]
        return gxs
