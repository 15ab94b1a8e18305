"""`scan`, `cond` and `while_loop`, and what they mean: plain Python loops and branches."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dezero.autodiff import checkpoints
from dezero.autodiff.arguments import Tree
from dezero.autodiff.arrays import other_argument
from dezero.autodiff.control import traced
from dezero.autodiff.control.checks import Form, as_count, as_truth, check_dtypes, common_length
from dezero.autodiff.control.effects import CarriedState, snapshot
from dezero.autodiff.control.rolled import Leaves, Step
from dezero.core.config import current, no_grad
from dezero.core.operands import as_operand, raw
from dezero.ir.batched import Batched, concrete
from dezero.ir.tracer import active


def scan(
    f: Callable[[Tree, Tree], tuple[Tree, Tree]],
    init: Tree,
    xs: Tree = None,
    length: int | None = None,
    reverse: bool = False,
    *,
    checkpoint: bool = False,
) -> tuple[Tree, Tree]:
    """Run `carry, y = f(carry, x)` for each `x` in `xs`. Gives the last carry and all `y`, stacked.

    >>> scan(lambda total, x: (total + x, total), 0, np.array([1, 2, 3]))
    (np.int64(6), array([0, 1, 3]))

    Args:
        f: One step. It may read Variables and Layers from outside, which get their gradients.
        init: The first carry: a number, an array, a Variable or a tree of them. Each step must
            keep its structure and its shapes.
        xs: An array (T, ...) or a tree of them. With None, `f` gets None for `x`.
        length: The number of steps T, needed only without `xs`.
        reverse: Go from the last row to the first. Row t of the result still belongs to `xs[t]`.
        checkpoint: Keep about √T steps for the backward pass, which computes the others again.
    """
    carry, rows = Form(init, "scan: the carry"), Form(xs, "scan: xs")
    length = common_length(rows.leaves, length)
    step = _ScanStep(f, carry, rows)
    if not length:
        return init, step.no_outputs()
    loop = step, _start(carry), rows.leaves, length, reverse
    if trace := active.get():
        last, ys = traced.scan(CarriedState(trace, "scan", f), *loop, checkpoint)
    else:
        last, ys = _in_segments(*loop) if checkpoint else _python_loop(*loop)
    return carry.tree(last), step.outputs.tree(ys)


class _ScanStep:
    """The user's function as a `Step`. `outputs` is the form of its first `y`."""

    outputs: Form

    def __init__(self, f: Callable[[Tree, Tree], Any], carry: Form, rows: Form) -> None:
        self.f, self.carry, self.rows = f, carry, rows

    def __call__(self, carry: Leaves, rows: Leaves) -> tuple[Leaves, Leaves]:
        result = self.f(self.carry.tree(carry), self.rows.tree(rows))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError("scan: f must return a pair (carry, y). With no y, return carry, None")
        new = self.carry.match(result[0])
        check_dtypes(carry, new, self.carry.what)
        if not hasattr(self, "outputs"):
            self.outputs = Form(result[1], "scan: y")
        return new, self.outputs.match(result[1])

    def no_outputs(self) -> Tree:
        """Stacks of length 0. Only a trial step, on zeros, can tell their shapes."""
        rows = [np.zeros_like(x, shape=x.shape[1:]) for x in self.rows.leaves]
        with no_grad(), np.errstate(all="ignore"):
            _, ys = self(_start(self.carry), rows)
            return self.outputs.tree([as_operand(y)[None][:0] for y in ys])


def _start(carry: Form) -> Leaves:
    """The first carry, into which the step may write."""
    leaves = list(map(snapshot, carry.leaves))
    return list(map(other_argument, leaves)) if current().transforms else leaves


def _python_loop(
    step: Step, carry: Leaves, xs: Leaves, length: int, reverse: bool
) -> tuple[Leaves, Leaves]:
    outputs: list[Any] = [None] * length
    for t in reversed(range(length)) if reverse else range(length):
        carry, ys = step(carry, [snapshot(x[t]) for x in xs])
        outputs[t] = list(map(snapshot, ys))
    return carry, [_stack(ys) for ys in zip(*outputs, strict=True)]


def _stack(ys: Sequence[Any]) -> Any:
    like = next((raw(y) for y in ys if hasattr(y, "dtype")), None)
    return np.stack([as_operand(y, like) for y in ys])


def _in_segments(
    step: Step, carry: Leaves, xs: Leaves, length: int, reverse: bool
) -> tuple[Leaves, Leaves]:
    """The loop in about √T checkpointed pieces."""

    @checkpoints.checkpoint
    def segment(carry: Leaves, xs: Leaves, size: int) -> tuple[Leaves, Leaves]:
        return _python_loop(step, list(map(snapshot, carry)), xs, size, reverse)

    size, pieces = math.isqrt(length), {}
    for start in range(0, length, size)[:: -1 if reverse else 1]:
        stop = min(start + size, length)
        carry, pieces[start] = segment(carry, [x[start:stop] for x in xs], stop - start)
    in_order = [pieces[start] for start in sorted(pieces)]
    return carry, [np.concatenate(ys) for ys in zip(*in_order, strict=True)]


def cond(
    pred: Any, if_true: Callable[..., Tree], if_false: Callable[..., Tree], *operands: Any
) -> Tree:
    """`if_true(*operands) if pred else if_false(*operands)`, also under `compile` and `vmap`.

    Both branches must give the same structure and shapes. If `pred` differs between the examples
    of a `vmap`, both run, and each example takes its own result.

    >>> cond(2.0 > 0, np.sqrt, np.negative, 4.0)
    np.float64(2.0)
    """
    if not callable(if_true) or not callable(if_false):
        raise TypeError("cond: the branches must be functions. To choose values, use np.where")
    pred = as_truth(pred, "cond: pred")
    if type(pred) is bool:
        return if_true(*operands) if pred else if_false(*operands)
    if not isinstance(pred, Batched):
        branches = [functools.partial(branch, *operands) for branch in (if_true, if_false)]
        return traced.cond(CarriedState(pred.trace, "cond", *branches), pred, *branches)
    form = Form(if_true(*operands), "cond: the result of the branches")
    return form.tree(_select(pred, form.leaves, form.match(if_false(*operands))))


def _select(pred: Any, chosen: Leaves, others: Leaves) -> Leaves:
    return [np.where(pred, x, y) for x, y in zip(chosen, others, strict=True)]


def while_loop(
    condition: Callable[[Tree], Any],
    body: Callable[[Tree], Tree],
    init: Tree,
    max_steps: int | None = None,
) -> Tree:
    """Run `carry = body(carry)` while `condition(carry)` holds, and give the last carry.

    Under `vmap`, each example stops when its own condition fails.

    >>> while_loop(lambda x: x < 100, lambda x: 2 * x, 1)
    128

    Args:
        condition: From the carry to one truth value.
        body: From the carry to the next, which must have the same structure and shapes.
        init: The first carry: a number, an array, a Variable or a tree of them.
        max_steps: Stop after so many steps, whatever the condition says. A compiled loop needs
            it for reverse mode, to reserve the memory.
    """
    form = Form(init, "while_loop: the carry")
    limit = None if max_steps is None else as_count(max_steps, "while_loop: max_steps")

    def tested(carry: Leaves) -> Leaves:
        """Whether any example goes on, whether each does, and the carry."""
        going = as_truth(condition(form.tree(carry)), "while_loop: the condition")
        return [concrete(going).any() if isinstance(going, Batched) else going, going, *carry]

    def advance(carry: Leaves) -> Leaves:
        new = form.match(body(form.tree(carry)))
        check_dtypes(carry, new, form.what)
        return new

    def step(state: Leaves, _: Any = None) -> tuple[Leaves, Leaves]:
        _, going, *carry = state
        if isinstance(going, Batched):
            return tested(_select(going, advance(list(map(snapshot, carry))), carry)), []
        return tested(advance(carry)), []

    state = tested(_start(form))
    if (trace := active.get()) and state[0] is not False and limit != 0:
        watched = CarriedState(trace, "while_loop", condition, body)
        return form.tree(traced.while_loop(watched, step, state, limit)[2:])
    for _ in itertools.count() if limit is None else range(limit):
        if not state[0]:
            break
        state, _ = step(state)
    return form.tree(state[2:])
