"""Recurrent layers that read a whole sequence in one call, and keep no state between calls."""

import warnings
from typing import Any

import numpy as np

import dezero.functions as F
from dezero.core.variable import Parameter, Variable, as_input, as_operand, raw
from dezero.cuda import Array
from dezero.dtypes import as_float, is_integer, widened
from dezero.functions.arguments import arange_for
from dezero.functions.networks.dropout import check_ratio
from dezero.functions.networks.recurrent import Recurrence
from dezero.kernels.cells import CELLS
from dezero.kernels.checks import check_range
from dezero.kernels.linear import product_dtype
from dezero.layers.initializers import check_size, scaled_normal
from dezero.layers.layer import Layer


class Direction(Layer):
    """The weights of one layer in one direction: Wx (in_size, gates * H), Wh (H, gates * H), b."""

    def __init__(
        self, cell: str, size: int, in_size: int | None, reverse: bool, nobias: bool, dtype: Any
    ) -> None:
        self.cell, self.size, self.reverse, self.dtype = cell, size, reverse, dtype
        width = CELLS[cell].gates * size
        self.Wx = Parameter(in_size and scaled_normal((in_size, width), in_size, dtype), name="Wx")
        self.Wh = Parameter(scaled_normal((size, width), size, dtype), name="Wh")
        self.b = None if nobias else Parameter(np.zeros(CELLS[cell].terms * size, dtype), name="b")

    def lazy_shape(self, name: str) -> tuple[int | None, ...] | None:
        return (None, self.Wh.shape[1]) if name == "Wx" else None

    def forward(self, x: Any, state: list[Any], lengths: Array | None) -> list[Variable]:
        """y and the last state. An empty `state` stands for zeros."""
        kind, (samples, _, in_size) = CELLS[self.cell], x.shape
        if self.Wx._raw is None:
            self.Wx.data = scaled_normal((in_size, self.Wh.shape[1]), in_size, self.dtype, x)
        dtype = product_dtype(x.dtype, self.Wx.dtype)
        for part in state:
            dtype = product_dtype(dtype, part.dtype)

        def zeros(*shape: int) -> Array:
            return np.zeros_like(raw(x), dtype, shape=shape)

        b = zeros(kind.terms * self.size) if self.b is None else self.b
        state = state or [zeros(samples, self.size)] * kind.states
        inputs = [widened(v.astype(dtype, copy=False)) for v in (x, self.Wx, b, self.Wh, *state)]
        outputs = Recurrence(self.cell, lengths, self.reverse)(*inputs)
        return [y.astype(dtype, copy=False) for y in outputs]


class _Sequence(Layer):
    """Holds a `Direction` for each layer in `forwards` and, if bidirectional, in `backwards`."""

    _cell: str

    def __init__(
        self,
        hidden_size: int,
        in_size: int | None = None,
        *,
        num_layers: int = 1,
        bidirectional: bool = False,
        dropout_ratio: float = 0.0,
        nobias: bool = False,
        dtype: Any = np.float32,
    ) -> None:
        name = type(self).__name__
        check_size(name, hidden_size=hidden_size, in_size=in_size, num_layers=num_layers)
        self.hidden_size, self.out_size = hidden_size, hidden_size * (2 if bidirectional else 1)
        self.dropout_ratio = check_ratio(name, dropout_ratio)
        if dropout_ratio and num_layers == 1:
            warnings.warn(
                f"{name}: dropout_ratio applies between layers, so with one layer it does nothing",
                stacklevel=2,
            )
        sizes = [in_size] + [self.out_size] * (num_layers - 1)

        def stack(reverse: bool) -> list[Direction]:
            return [Direction(self._cell, hidden_size, n, reverse, nobias, dtype) for n in sizes]

        self.forwards = stack(reverse=False)
        self.backwards = stack(reverse=True) if bidirectional else []

    def forward(self, x: Any, state: Any = None, *, lengths: Any = None) -> tuple[Variable, Any]:
        """Read x (N, T, in_size).

        Args:
            x: The sequences.
            state: What an earlier call returned, to go on from there. By default, zeros.
            lengths: Integers (N,) from 0 to T, in any order. What lies past a sample's length is
                padding: it reaches no result and no gradient, and the output there is 0.

        Returns:
            The last layer's output (N, T, directions * hidden_size), and the last state. That is
            h (num_layers * directions, N, hidden_size), or for an LSTM the pair (h, c).
        """
        x = as_float(as_input(x))
        self._check_input(x)
        first = self._checked_state(state, x)
        if lengths is not None:
            lengths = self._checked_lengths(lengths, x)
            x = np.where((arange_for(x, x.shape[1]) < lengths[:, None])[..., None], x, 0)
        last: list[list[Variable]] = []
        for depth, layer in enumerate(self.forwards):
            if depth and self.dropout_ratio:
                x = F.dropout(x, self.dropout_ratio)
            ys = []
            for direction in (layer, *self.backwards[depth : depth + 1]):
                y, *final = direction(x, [part[len(last)] for part in first], lengths)
                ys.append(y)
                last.append(final)
            x = ys[0] if len(ys) == 1 else F.concatenate(ys, axis=2)
        shape = len(last), len(x), self.hidden_size
        joined = last[0] if len(last) == 1 else map(F.concatenate, zip(*last, strict=True))
        parts = tuple(part.reshape(shape) for part in joined)
        return x, parts if len(parts) > 1 else parts[0]

    def _check_input(self, x: Variable) -> None:
        name, Wx = type(self).__name__, self.forwards[0].Wx
        if x.ndim != 3 or 0 in x.shape[1:]:
            raise ValueError(
                f"{name}: the input must have shape (N, T, features) with at least one step, not "
                f"{x.shape}. For one sequence pass x[None], and for one feature x[..., None]"
            )
        if Wx._raw is not None and len(Wx) != x.shape[2]:
            cure = f". The hidden size comes first: write {name}({len(Wx)}, in_size={x.shape[2]})"
            raise ValueError(
                f"{name}: the input {x.shape} has {x.shape[2]} features, but in_size is {len(Wx)}"
                + cure * (x.shape[2] == self.hidden_size)
            )

    def _checked_state(self, state: Any, x: Variable) -> list[Variable]:
        if state is None:
            return []
        count = CELLS[self._cell].states
        given = state if count > 1 and isinstance(state, tuple | list) else [state]
        parts = [as_input(as_operand(part, x)) for part in given]
        shape = (len(self.forwards) + len(self.backwards), len(x), self.hidden_size)
        if [part.shape for part in parts] != [shape] * count:
            raise ValueError(
                f"{type(self).__name__}: the state must be {'(h, c), each' if count > 1 else 'h'} "
                f"of shape {shape}, not {', '.join(str(part.shape) for part in parts)}. Lengths "
                "are passed as lengths="
            )
        return parts

    def _checked_lengths(self, lengths: Any, x: Variable) -> Array:
        name, lengths = type(self).__name__, raw(as_operand(lengths, x))
        if type(lengths) is np.ndarray:  # as in PyTorch, they may stay on the CPU
            lengths = x.array_module.asarray(lengths)
        if lengths.shape != x.shape[:1] or not is_integer(lengths.dtype):
            raise ValueError(
                f"{name}: lengths must be {len(x)} integers, not {lengths.dtype} {lengths.shape}. "
                "For a mask (N, T), pass mask.sum(axis=1)"
            )
        return check_range(lengths.astype(np.int64), 0, x.shape[1], f"{name}: lengths")


class RNNSequence(_Sequence):
    """h = activation(x @ Wx + h @ Wh + b) at each step, where `activation` is "tanh" or "relu".

    The other arguments are those of `LSTMSequence`.
    """

    def __init__(
        self, hidden_size: int, in_size: int | None = None, *, activation: Any = "tanh",
        **options: Any,
    ) -> None:  # fmt: skip
        self._cell = {F.tanh: "tanh", F.relu: "relu"}.get(activation, activation)
        if self._cell not in ("tanh", "relu"):
            raise ValueError(f"RNNSequence: activation is 'tanh' or 'relu', not {activation!r}")
        super().__init__(hidden_size, in_size, **options)


class LSTMSequence(_Sequence):
    """Long short-term memory over sequences (N, T, in_size), as `nn.LSTM` with `batch_first`.

    The gates lie side by side in PyTorch's order: input, forget, update, output.

    >>> lstm = LSTMSequence(8, num_layers=2, bidirectional=True)
    >>> y, (h, c) = lstm(np.zeros((3, 5, 4), np.float32), lengths=[5, 2, 4])
    >>> y.shape, h.shape
    ((3, 5, 16), (4, 3, 8))

    Args:
        hidden_size: The number of units in each direction of each layer.
        in_size: The number of features. By default, the first call tells.
        num_layers: Each layer reads the output of the one before it.
        bidirectional: Also read each sequence from its end. Those outputs come second.
        dropout_ratio: Applies between the layers, while training.
        nobias: Leave out the biases.
        dtype: The type of the parameters.
    """

    _cell = "lstm"


class GRUSequence(_Sequence):
    """The unit of `GRU` over sequences (N, T, in_size). The arguments are `LSTMSequence`'s.

    The gates lie side by side as r, z, n. `b` has a fourth part, which is added to h's share of n.
    """

    _cell = "gru"
