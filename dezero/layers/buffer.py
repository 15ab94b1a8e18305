"""Buffer: state that is saved with the weights, but not trained."""

from typing import Any

from dezero.core.operands import as_operand, raw
from dezero.core.variable import Parameter, constant
from dezero.cuda import Array
from dezero.functions.networks.state import store


class Buffer(Parameter):
    """A Parameter that gets no gradient, such as a running mean, a mask or a counter.

    It is saved, loaded, moved and converted with the layer that holds it. Assigning to that
    attribute, or to an index of it, gives the Buffer new values, which have no graph behind them.

    >>> import numpy as np
    >>> from dezero import Layer
    >>> layer = Layer()
    >>> layer.calls = Buffer(np.array(0))
    >>> layer.calls += 1
    >>> layer.state_dict()
    {'calls': array(1)}
    """

    def __init__(self, data: Array, name: str | None = None) -> None:
        super().__init__(data, name, requires_grad=False)

    def replace(self, values: Any) -> None:
        """Hold other values. A graph that used the old ones keeps them for its backward pass."""
        store(self, raw(as_operand(values, self._raw)).copy())

    def __setitem__(self, index: Any, values: Any) -> None:
        changed = constant(self.values().copy())
        changed[index] = raw(as_operand(values, self._raw))
        store(self, changed.values())
