"""`scan`, `cond` and `while_loop` while `compile` traces: each becomes one loop node, or two."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dezero.autodiff.control.checks import PYTHON_NUMBERS, Form
from dezero.autodiff.control.effects import CarriedState, NewState, StartsEmpty, refuse
from dezero.autodiff.control.kinds import Kind
from dezero.autodiff.control.rolled import Leaves, Step, roll
from dezero.core.operands import as_operand
from dezero.ir import Trace
from dezero.ir.bodies import UNLIMITED


def _with_state(state: CarriedState, step: Step, init: Leaves, run: Any) -> tuple[Leaves, Leaves]:
    """`run(step, init)`, with the state that the step turns out to change in the carry."""
    while True:
        try:
            last, ys = run(state.around(step), init + state.read())
        except NewState:
            continue
        state.write(last[len(init) :])
        return last[: len(init)], ys


def scan(
    state: CarriedState,
    step: Step,
    init: Leaves,
    xs: Leaves,
    length: int,
    reverse: bool,
    checkpoint: bool,
) -> tuple[Leaves, Leaves]:
    """The last carry and the stacked outputs."""
    run = _in_segments if checkpoint else _whole
    try:
        return _with_state(
            state, step, init, lambda step, init: run(state.trace, step, init, xs, length, reverse)
        )
    except StartsEmpty:  # as a recurrent layer does after `reset_state`
        pass

    def first(carry: Leaves, xs: Leaves) -> tuple[Leaves, Leaves]:
        carry, ys = step(carry, [x[0] for x in xs])
        return carry, [as_operand(y)[None].copy() for y in ys]

    def rest(carry: Leaves, xs: Leaves) -> tuple[Leaves, Leaves]:
        return scan(state, step, carry, xs, length - 1, reverse, checkpoint)

    return first(init, xs) if length == 1 else _in_turn(first, 1, rest, init, xs, reverse)


def _whole(
    trace: Trace, step: Step, init: Leaves, xs: Leaves, length: int, reverse: bool, **plan: Any
) -> tuple[Leaves, Leaves]:
    return roll(trace, step, init, xs, count=length, length=length, reverse=reverse, **plan)


def _in_turn(
    first: Step, steps: int, rest: Step, init: Leaves, xs: Leaves, reverse: bool
) -> tuple[Leaves, Leaves]:
    """A scan in two parts, of which the `first` takes so many `steps`."""
    early, late = (
        (slice(-steps, None), slice(-steps)) if reverse else (slice(steps), slice(steps, None))
    )
    carry, early_ys = first(init, [x[early] for x in xs])
    carry, late_ys = rest(carry, [x[late] for x in xs])
    pairs = zip(early_ys, late_ys, strict=True)
    return carry, [np.concatenate(pair[::-1] if reverse else pair) for pair in pairs]


def _in_segments(
    trace: Trace, step: Step, init: Leaves, xs: Leaves, length: int, reverse: bool
) -> tuple[Leaves, Leaves]:
    """A loop over about √T segments, each a loop that the backward pass runs again."""
    root = math.isqrt(length)
    size = next((n for n in range(root, root // 2, -1) if length % n == 0), root)
    count, left_over = divmod(length, size)

    def segment(carry: Leaves, xs: Leaves) -> tuple[Leaves, Leaves]:
        return _whole(trace, step, carry, xs, size, reverse)

    def segments(carry: Leaves, xs: Leaves) -> tuple[Leaves, Leaves]:
        xs = [x.reshape((count, size, *x.shape[1:])) for x in xs]
        carry, ys = _whole(trace, segment, carry, xs, count, reverse, recomputes=True)
        return carry, [y.reshape((count * size, *y.shape[2:])) for y in ys]

    def rest(carry: Leaves, xs: Leaves) -> tuple[Leaves, Leaves]:
        return _whole(trace, step, carry, xs, left_over, reverse)

    if not left_over:
        return segments(init, xs)
    return _in_turn(segments, count * size, rest, init, xs, reverse)


def _maybe(state: CarriedState, step: Step, init: Leaves, **plan: Any) -> tuple[Leaves, Leaves]:
    """A loop that may take no step."""
    try:
        return _with_state(
            state, step, init, lambda step, init: roll(state.trace, step, init, [], **plan)
        )
    except StartsEmpty:
        refuse(f"a layer's state is None before {state.name}, and an array inside. Set it before")


def cond(
    state: CarriedState, pred: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]
) -> Any:
    """Each branch is a loop of one step or none. The second carries the first's results."""
    forms: list[Form] = []

    def first(carry: Leaves, rows: Leaves) -> tuple[Leaves, Leaves]:
        forms.append(Form(if_true(), "cond: the result of the branches"))
        return [], forms[-1].leaves

    def second(carry: Leaves, rows: Leaves) -> tuple[Leaves, Leaves]:
        results = forms[-1].match(if_false())
        for x, y in zip(map(Kind.of, forms[-1].leaves), map(Kind.of, results), strict=True):
            if x and y and x.dtype != y.dtype and not (x.weak or y.weak):
                raise TypeError(f"cond: one branch gives {x.dtype} and the other {y.dtype}")
        return results, []

    _, stacks = _maybe(state, first, [], count=pred.astype(np.int64).value, length=1)
    results = [_only_row(stack, y) for stack, y in zip(stacks, forms[-1].leaves, strict=True)]
    results, _ = _maybe(state, second, results, count=(~pred).astype(np.int64).value, length=1)
    return forms[-1].tree(results)


def _only_row(stack: Any, y: Any) -> Any:
    """`stack[0]`, which stands for `y`."""
    if y.__class__ in PYTHON_NUMBERS:
        return y
    row = stack[0]
    if weak := getattr(y, "weak", None):
        row.weak = weak
    return row


def while_loop(state: CarriedState, step: Step, init: Leaves, limit: int | None) -> Leaves:
    """The last carry. The first carry tells whether to go on."""
    count = UNLIMITED if limit is None else limit
    return _maybe(state, step, init, count=count, length=limit, stops=True)[0]
