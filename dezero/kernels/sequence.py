"""A recurrent network over a whole sequence x (N, T, D), in one direction.

`cell` names one of `cells.CELLS`. Wx (D, gates * H) and Wh (H, gates * H) hold the gates side by
side, and b (terms * H,) has a bias for each term. All arrays have one floating dtype.

`lengths` (N,) may be None. At and after its length, a sample keeps its state and puts out zeros.
"""

from typing import Any

import numpy as np

from dezero.cuda import Array
from dezero.kernels.cells import CELLS, ON_ARRAYS, Cell
from dezero.kernels.dispatch import LARGE, primitive
from dezero.kernels.linear import linear, linear_backward_input

STEP_COST = LARGE // 4
"""A step takes so many NumPy calls that four of them, however small, are worth native code."""


def _work(x: Array, W: Array, *_: Any) -> int:
    return int(x.shape[1] * (STEP_COST + len(x) * W.shape[-1] + W.size // 64))


def _split(x: Array, count: int) -> list[Array]:
    size = x.shape[-1] // count
    return [x[..., k * size : (k + 1) * size] for k in range(count)]


def _unless_padding(x: Array, otherwise: Any, lengths: Array | None, t: int) -> Array:
    return x if lengths is None else np.where(t < lengths[:, None], x, otherwise)


def _in_time_order(steps: dict[int, Array]) -> Array:
    return np.stack([steps[t] for t in range(len(steps))], axis=1)


@primitive(_work)
def sequence(
    x: Array, Wx: Array, b: Array, Wh: Array, lengths: Array | None, cell: str, reverse: bool,
    *state: Array,
) -> tuple[Array, ...]:  # fmt: skip
    """y (N, T, H), the last state, and for the backward pass each step's gates and what it kept."""
    kind, width = CELLS[cell], Wx.shape[1]
    from_x, ys, gates, kept = linear(x, Wx, b[:width]), {}, {}, {}
    for t in range(x.shape[1])[:: -1 if reverse else 1]:
        terms = _split(from_x[:, t], kind.gates) + [b[width:]] * (kind.terms - kind.gates)
        for k, term in zip(
            kind.from_h, _split(linear(state[0], Wh, None), kind.gates), strict=True
        ):
            terms[k] = terms[k] + term
        new, *saved = kind.step(ON_ARRAYS, terms, *state)
        gates[t], kept[t] = (np.concatenate(arrays, axis=1) for arrays in saved)
        ys[t] = _unless_padding(new[0], 0, lengths, t)
        state = tuple(_unless_padding(*pair, lengths, t) for pair in zip(new, state, strict=True))
    return _in_time_order(ys), *state, _in_time_order(gates), _in_time_order(kept)


@primitive(_work)
def sequence_backward(
    gy: Array, Wh: Array, gates: Array, kept: Array, lengths: Array | None, cell: str,
    reverse: bool, *gstate: Array,
) -> tuple[Array, ...]:  # fmt: skip
    """The gradients of all terms (N, T, terms * H), and of the first state."""
    kind, gterms = CELLS[cell], {}
    for t in range(gy.shape[1])[:: 1 if reverse else -1]:
        saved = _split(gates[:, t], kind.gates), _split(kept[:, t], kind.kept)
        parts, (direct, *rest) = kind.backward(ON_ARRAYS, *saved, gstate[0] + gy[:, t], *gstate[1:])
        gterms[t] = _unless_padding(np.concatenate(parts, axis=1), 0, lengths, t)
        gh = linear_backward_input(terms_from_h(gterms[t], kind), Wh)
        pairs = zip((gh if direct is None else gh + direct, *rest), gstate, strict=True)
        gstate = tuple(_unless_padding(*pair, lengths, t) for pair in pairs)
    return _in_time_order(gterms), *gstate


def terms_from_h(terms: Array, kind: Cell) -> Array:
    """Of all terms side by side, those to which h @ Wh is added."""
    if kind.terms == kind.gates:
        return terms
    parts = _split(terms, kind.terms)
    return np.concatenate([parts[k] for k in kind.from_h], axis=-1)
