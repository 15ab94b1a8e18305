"""The arithmetic of one time step of each recurrent network, and its derivative.

A cell takes `terms`, each (N, H): x @ Wx + h @ Wh + b for each of its gates. It uses only + - *
and the functions in `f`, so the same lines serve arrays, Variables and the vectors of native code.

    step(f, terms, *state) -> the new state, the gates, what else to keep (the old h comes first)
    backward(f, gates, kept, *gstate) -> the gradients of the terms, and of the old state

The gradient of the old h leaves out the way through Wh, and is None if that is the only one.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dezero.kernels import activation

Values = list[Any]


class Activations(NamedTuple):
    """The functions that a cell needs."""

    sigmoid: Callable[[Any], Any]
    tanh: Callable[[Any], Any]
    if_positive: Callable[[Any, Any], Any]  # (x, y): x where y is above 0, and otherwise 0


ON_ARRAYS = Activations(activation.sigmoid, np.tanh, activation.relu_backward)


class Cell(NamedTuple):
    """A kind of recurrent network.

    Attributes:
        from_h: For each gate, the term to which its part of h @ Wh is added. Its part of x @ Wx
            goes to the term of its own number.
        states: How many arrays the state has.
        kept: How many arrays `step` keeps beside the gates.
    """

    step: Callable[..., tuple[Values, Values, Values]]
    backward: Callable[..., tuple[Values, Values]]
    from_h: tuple[int, ...]
    states: int
    kept: int

    @property
    def gates(self) -> int:
        return len(self.from_h)

    @property
    def terms(self) -> int:
        return self.from_h[-1] + 1


def _through_sigmoid(gy: Any, y: Any) -> Any:
    return gy * (y - y * y)


def _through_tanh(gy: Any, y: Any) -> Any:
    return gy - gy * (y * y)


def _tanh(f: Activations, terms: Values, h: Any) -> tuple[Values, Values, Values]:
    new = [f.tanh(terms[0])]
    return new, new, [h]


def _tanh_backward(f: Activations, gates: Values, kept: Values, gh: Any) -> tuple[Values, Values]:
    return [_through_tanh(gh, gates[0])], [None]


def _relu(f: Activations, terms: Values, h: Any) -> tuple[Values, Values, Values]:
    new = [f.if_positive(terms[0], terms[0])]
    return new, new, [h]


def _relu_backward(f: Activations, gates: Values, kept: Values, gh: Any) -> tuple[Values, Values]:
    return [f.if_positive(gh, gates[0])], [None]


def _lstm(f: Activations, terms: Values, h: Any, c: Any) -> tuple[Values, Values, Values]:
    admit, forget, output = (f.sigmoid(terms[k]) for k in (0, 1, 3))
    update = f.tanh(terms[2])
    new_c = forget * c + admit * update
    return [output * f.tanh(new_c), new_c], [admit, forget, update, output], [h, c]


def _lstm_backward(
    f: Activations, gates: Values, kept: Values, gh: Any, gc: Any
) -> tuple[Values, Values]:
    (admit, forget, update, output), (_, c) = gates, kept
    squashed = f.tanh(forget * c + admit * update)
    gc = gc + _through_tanh(gh * output, squashed)
    gterms = [
        _through_sigmoid(gc * update, admit),
        _through_sigmoid(gc * c, forget),
        _through_tanh(gc * admit, update),
        _through_sigmoid(gh * squashed, output),
    ]
    return gterms, [None, gc * forget]


def _gru(f: Activations, terms: Values, h: Any) -> tuple[Values, Values, Values]:
    """The third gate has two terms, one from x and one from h."""
    reset, stay = f.sigmoid(terms[0]), f.sigmoid(terms[1])
    new = f.tanh(terms[2] + reset * terms[3])
    return [new + stay * (h - new)], [reset, stay, new], [h, terms[3]]


def _gru_backward(f: Activations, gates: Values, kept: Values, gh: Any) -> tuple[Values, Values]:
    (reset, stay, new), (h, from_h) = gates, kept
    gnew = _through_tanh(gh - gh * stay, new)
    greset, gstay = _through_sigmoid(gnew * from_h, reset), _through_sigmoid(gh * (h - new), stay)
    return [greset, gstay, gnew, gnew * reset], [gh * stay]


CELLS = {
    "tanh": Cell(_tanh, _tanh_backward, from_h=(0,), states=1, kept=1),
    "relu": Cell(_relu, _relu_backward, from_h=(0,), states=1, kept=1),
    "lstm": Cell(_lstm, _lstm_backward, from_h=(0, 1, 2, 3), states=2, kept=2),
    "gru": Cell(_gru, _gru_backward, from_h=(0, 1, 3), states=1, kept=2),
}
