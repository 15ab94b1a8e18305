"""Recurrent layers. Each call is one time step, and the layer keeps the state between calls."""

import warnings
from typing import Any

import numpy as np

import dezero.functions as F
from dezero.core.variable import Variable
from dezero.functions.networks.recurrent import LSTMStep
from dezero.kernels.recurrent import lstm_cell
from dezero.layers.initializers import check_size
from dezero.layers.layer import Layer
from dezero.layers.linear import Linear


class _Recurrent(Layer):
    h: Any = None
    _state_names: tuple[str, ...] = ("h",)

    def reset_state(self) -> None:
        """Start a new sequence."""
        for name in self._state_names:
            setattr(self, name, None)

    def _check_input(self, x: Any, gate: Any) -> None:
        """`gate` is one of the layers that read `x`."""
        shape, name = x.shape if hasattr(x, "shape") else np.shape(x), type(self).__name__
        if len(shape) > 2:
            warnings.warn(
                f"{name}: a call is one time step (N, features), so all of {shape} counts as one "
                "step. Loop over the steps, or use L.RNNSequence, L.LSTMSequence or L.GRUSequence",
                stacklevel=4,
            )
        if self.h is None:
            known = gate.W.shape[::-1] if type(gate) is Linear and gate.W._raw is not None else ()
            if known and shape[-1:] == known[:1] != known[1:]:
                raise ValueError(
                    f"{name}: the input has {known[0]} features, but in_size is {known[1]}. The "
                    f"hidden size comes first: write {name}({known[1]}, in_size={known[0]})"
                )
        elif self.h.shape[:-1] not in (shape[:-1], (), (1,)):
            raise ValueError(
                f"{name}: the input has shape {shape} but the state {self.h.shape}: call "
                "reset_state() before a batch of another size"
            )


class RNN(_Recurrent):
    """h = tanh(x2h(x) + h2h(h)), for x (N, in_size) and h (N, hidden_size)."""

    def __init__(self, hidden_size: int, in_size: int | None = None) -> None:
        check_size("RNN", hidden_size=hidden_size, in_size=in_size)
        self.x2h = Linear(hidden_size, in_size=in_size)
        # Lazy when x2h is, so that one seed draws the book's weights.
        self.h2h = Linear(hidden_size, nobias=True, in_size=in_size and hidden_size)
        self.reset_state()

    def forward(self, x: Any) -> Variable:
        self._check_input(x, self.x2h)
        self.h = F.tanh(self.x2h(x) if self.h is None else self.x2h(x) + self.h2h(self.h))
        return self.h


class LSTM(_Recurrent):
    """Long short-term memory: x (N, in_size) gives h (N, hidden_size). The state is `h` and `c`.

    >>> lstm = LSTM(8)
    >>> [lstm(x).shape for x in np.zeros((3, 2, 5))]
    [(2, 8), (2, 8), (2, 8)]
    """

    c: Any = None
    _state_names = ("h", "c")

    def __init__(self, hidden_size: int, in_size: int | None = None) -> None:
        check_size("LSTM", hidden_size=hidden_size, in_size=in_size)
        self.x2f, self.x2i, self.x2o, self.x2u = (
            Linear(hidden_size, in_size=in_size) for _ in range(4)
        )
        self.h2f, self.h2i, self.h2o, self.h2u = (
            Linear(hidden_size, nobias=True, in_size=hidden_size) for _ in range(4)
        )
        self.reset_state()

    def forward(self, x: Any) -> Variable:
        self._check_input(x, self.x2f)
        pairs = [(self.x2f, self.h2f), (self.x2i, self.h2i), (self.x2o, self.h2o)]
        pairs.append((self.x2u, self.h2u))
        h, c = self.h, self.c
        if params := _fusable(pairs, x, h, c):
            self.h, self.c = LSTMStep()(x, h, c, *params)
        else:
            zs = [x2(x) if h is None else x2(x) + h2(h) for x2, h2 in pairs]
            self.h, self.c = lstm_cell(zs, 0 if c is None else c)[:2]
        return self.h


def _fusable(pairs: list[tuple[Any, Any]], x: Any, h: Any, c: Any) -> list[Variable]:
    """The gates' parameters, unless a program has given the layer unusual gates or shapes."""
    shape: tuple[int, ...] = getattr(x, "shape", ())
    state: tuple[int, ...] = getattr(h, "shape", ())
    if len(shape) != 2 or state[:-1] != shape[:1] or getattr(c, "shape", ()) != state:
        return []
    params: list[Variable] = []
    expected = ((shape[1], state[1]), state[1:], (state[1], state[1]))
    for x2, h2 in pairs:
        if not type(x2) is type(h2) is Linear or x2.b is None or h2.b is not None:
            return []
        if x2._forward_hooks or h2._forward_hooks:
            return []
        params += x2.W, x2.b, h2.W
        Wx, b, Wh = x2.W._node.data, x2.b._node.data, h2.W._node.data
        if Wx is None or b is None or Wh is None or (Wx.shape, b.shape, Wh.shape) != expected:
            return []
    return params


class GRU(_Recurrent):
    """The gated recurrent unit, in PyTorch's form: x (N, in_size) gives h (N, hidden_size).

    With r and z the sigmoids of their gates and n = tanh(x2n(x) + r h2n(h)), the new state is
    (1 - z) n + z h.
    """

    def __init__(self, hidden_size: int, in_size: int | None = None) -> None:
        check_size("GRU", hidden_size=hidden_size, in_size=in_size)
        self.x2r, self.x2z, self.x2n = (Linear(hidden_size, in_size=in_size) for _ in range(3))
        self.h2r, self.h2z, self.h2n = (
            Linear(hidden_size, nobias=gate != "n", in_size=hidden_size) for gate in "rzn"
        )
        self.reset_state()

    def forward(self, x: Any) -> Variable:
        self._check_input(x, self.x2r)
        r, z, n = self.x2r(x), self.x2z(x), self.x2n(x)
        h = np.zeros_like(n.values()) if self.h is None else self.h
        r, z = F.sigmoid(r + self.h2r(h)), F.sigmoid(z + self.h2z(h))
        n = F.tanh(n + r * self.h2n(h))
        self.h = n + z * (h - n)
        return self.h
