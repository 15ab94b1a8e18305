"""One step of `fit`: some batches' gradients, and an update. It is taken whole or not at all."""

import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from dezero import compiler
from dezero.core.config import no_grad
from dezero.core.variable import Parameter, Variable
from dezero.distributed import DataParallel, total
from dezero.dtypes import widened
from dezero.functions.networks.regression import with_counts
from dezero.layers import Layer
from dezero.layers.state import ForwardState
from dezero.optimizers import MovingAverage
from dezero.training.inference import Score, weighted
from dezero.training.inputs import Example


class NotFinite(FloatingPointError):
    """The loss or a gradient of a batch is NaN or infinite."""


class Step:
    """`add` each batch, then `update`. After a failure, `abandon` puts the model back.

    The passes and the update are compiled apart, so that the loss and the gradients are checked,
    and ranks exchange them, before any weight changes.

    Attributes:
        batches: How many have been added since the last update.
        sums: Their `weighted` scores, over all ranks.
    """

    def __init__(
        self,
        model: Layer,
        optimizer: Any,
        loss: Score,
        metrics: dict[str, Score],
        average: MovingAverage | None,
        compiled: bool,
    ) -> None:
        self.model, self.optimizer, self.metrics, self.average = model, optimizer, metrics, average
        self.gradients = _gradient_step(model, optimizer.target, loss, bool(metrics), compiled)
        self.apply = _update_step(optimizer, average)
        if compiled:
            self.gradients, self.apply = map(_compiled, (self.gradients, self.apply))
        self._begin()

    def _begin(self) -> None:
        self.batches = 0
        self.sums: Any = 0.0
        self._undo: Callable[[], None] | None = None
        self._count = self._samples = 0.0  # of this rank
        self._unit: float | None = None  # the count of the first batch, whose weight is 1
        self._finite = False

    def add(self, example: Example, state: ForwardState, number: int) -> None:
        """Add the gradients of one batch, weighted by how many of its samples count."""
        self.batches += 1
        if self._undo is None:
            self._undo = state.remember()
        args, kwargs, t, samples = example
        weight = None if self._unit is None else (samples, self._unit)
        loss, y, gradient_sum = self.gradients(args, kwargs, t, weight)
        scores = {"loss": loss}
        if self.metrics:
            with no_grad():
                scores |= {name: with_counts(f, y, t) for name, f in self.metrics.items()}
        own = weighted(scores, samples)
        self.sums = self.sums + total(own)
        if not math.isfinite(self.sums[0, 0]):
            raise NotFinite(f"the loss of batch {number} is {self.sums[0, 0]}")
        self._count, self._samples = self._count + float(own[1, 0]), self._samples + samples
        self._unit = self._unit or self._count or None
        self._finite = gradient_sum is not None and math.isfinite(abs(gradient_sum))

    def update(self, number: int, done: Callable[[Any], None]) -> None:
        """Update from the batches added, and give `done` their scores. Ctrl-C waits for both."""
        scale = self._unit / self._count if self._unit and self.batches > 1 else None
        with _uninterrupted():
            if self._finite and not isinstance(self.optimizer, DataParallel):
                self.apply(scale)
            else:
                self._checked_update(scale, number)
            done(self.sums)
            self._begin()

    def abandon(self) -> None:
        """Forget the batches that were added since the last update."""
        if self._undo is not None:
            self._undo()
            self.model.cleargrads()
        self._begin()

    def _checked_update(self, scale: float | None, number: int) -> None:
        def check(params: list[Parameter]) -> None:
            finite = [np.isfinite(param.grad.data).all() for param in params]
            if not all(finite):
                names = {param: name for name, param in self.model.named_params()}
                name = names.get(params[list(map(bool, finite)).index(False)], "a Parameter")
                raise NotFinite(f"batch {number} gives {name} a NaN or infinite gradient")

        share = self._count if self.sums[1, 0] else self._samples
        shares = [share] if isinstance(self.optimizer, DataParallel) else []
        self.optimizer.hooks.append(check)  # the last, as an earlier hook may mend a gradient
        try:
            _update_step(self.optimizer, self.average)(scale, *shares)
        finally:
            self.optimizer.hooks.remove(check)


def _compiled(function: Any) -> Any:
    """An eager call rounds differently, so a resumed run must not begin with one."""
    compiled = compiler.compile(function)
    compiled.cache.traces_first_calls = True
    return compiled


def _gradient_step(
    model: Layer, target: Any, loss: Score, keep_y: bool, check: bool
) -> Callable[..., Any]:
    """With `check`, the step also gives the sum of all gradients, which is finite if they are."""

    def step(args: Any, kwargs: Any, t: Any, weight: Any) -> tuple[Any, Any, Any]:
        y = model(*args, **kwargs)
        value, counts = with_counts(loss, y, t)
        if not isinstance(value, Variable) or not value.requires_grad:
            raise TypeError(
                "fit: the loss must be a Variable that depends on the model's Parameters. "
                "Is every layer frozen, or does the loss leave the graph through .data?"
            )
        if weight is None:
            model.cleargrads()
            if target is not model:  # it may also train a Parameter of the loss
                for param in target.params():
                    param.cleargrad()
            value.backward()
        else:
            samples, unit = weight
            (value * (_common_count(counts, samples) / unit)).backward()
        return (value, counts), y if keep_y else None, _gradient_sum(target) if check else None

    return step


def _common_count(counts: list[Any], samples: int) -> Any:
    """The count that `weighted` finds, without a branch on values that a trace does not have."""
    if not counts or not samples:
        return samples
    agree = math.prod(count == counts[0] for count in counts[1:])
    return agree * counts[0] + (1 - agree) * samples


def _gradient_sum(target: Any) -> Any:
    with np.errstate(all="ignore"):
        return sum(widened(p.grad.data).sum() for p in target.params() if p._grad is not None)


def _update_step(optimizer: Any, average: MovingAverage | None) -> Callable[..., None]:
    def update(scale: float | None, *share: float) -> None:
        if scale is not None:
            for param in optimizer.target.params():
                if param._grad is not None:
                    param.grad = (param.grad.data * scale).astype(param.dtype, copy=False)
        optimizer.update(*share)
        if average is not None:
            average.update()

    return update


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C takes effect at the end of the block. Only the main thread ever gets it."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    held: list[Any] = []
    signal.signal(signal.SIGINT, lambda *interrupt: held.append(interrupt))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])
