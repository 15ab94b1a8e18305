"""The optimizer wrapper that averages gradients over the ranks."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from dezero import cuda
from dezero.core.variable import Parameter
from dezero.distributed import weights, world
from dezero.distributed.loader import ShardedLoader
from dezero.dtypes import accumulator
from dezero.ir.errors import CompileError, users_line
from dezero.ir.tracer import active
from dezero.optimizers.optimizer import Optimizer, Schedule, gradient

BUFFER_SIZE = 1 << 24
"""Gradients are sent in buffers of about this many elements."""


class DataParallel:
    """An optimizer that updates every rank's copy of the model from the mean of their gradients.

    All ranks start from rank 0's weights. Attributes and methods are those of the optimizer
    inside, so rates, hooks and schedules are set as usual. Hooks see the averaged gradients.
    """

    optimizer: Optimizer
    _unified: set[Parameter]

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"DataParallel wraps an optimizer, not {type(optimizer).__name__}")
        vars(self).update(optimizer=optimizer, _unified=set())
        if optimizer.target is not None:
            self.setup(optimizer.target)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # copy and pickle ask before there is an optimizer
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.optimizer, name, value)

    def setup(self, target: Any) -> Self:
        """Choose the model, and give every rank the weights of rank 0."""
        if target is not self.target:
            self.optimizer.setup(target)
        weights.synchronize(target)
        self._unified.update(target.params())
        return self

    def set_schedule(self, schedule: Schedule | None) -> Self:
        """See `Optimizer.set_schedule`."""
        self.optimizer.set_schedule(schedule)
        return self

    def update(self, samples: float | None = None) -> None:
        """Average the gradients, then update. Every rank calls it.

        Args:
            samples: What this rank's loss is a mean over: its weight in the average. By default
                the size of its latest batch from a `ShardedLoader`, or else the same on all ranks.
        """
        if samples is None:
            samples = 1 if ShardedLoader.share is None else ShardedLoader.share
        if not 0 <= samples < np.inf:
            raise ValueError(f"DataParallel.update: samples must be a count, not {samples}")
        if world.size() > 1 and self.target is not None:
            self._average(samples)
        self.optimizer.update()

    def _average(self, samples: float) -> None:
        if active.get():  # ranks trace at different steps, and use different Parameters
            raise CompileError(
                "DataParallel.update cannot be compiled. Compile the forward and backward passes, "
                f"and update outside that function, as fit(compile=True) does{users_line()}"
            )
        params = list(self.target.params())
        new = [param for param in params if param not in self._unified]
        self._unified.update(new)
        if new and weights.unify(new, weights.on_gpu(self.target)):
            samples = 0  # this rank's gradients belong to weights that it has just given up
        world.meet(f"DataParallel.update of {len(params)} Parameters")
        if world.created:
            weights.collect_created(weights.on_gpu(self.target))
        has_grad = [samples > 0 and p._grad is not None and p.requires_grad for p in params]
        table = world.gather(np.array([samples, *has_grad], np.float64))
        for param, has in zip(params, has_grad, strict=True):
            if not has:
                param.cleargrad()
        used = [param for param, any_ in zip(params, table[:, 1:].any(axis=0), strict=True) if any_]
        for group in _groups(used):
            _add_up_gradients(group, float(samples / table[:, 0].sum()))


def _groups(params: list[Parameter]) -> Iterator[list[Parameter]]:
    """The Parameters in groups that fit one buffer each."""
    for dtype in dict.fromkeys(accumulator(param.dtype) for param in params):
        group, filled = [], 0
        for param in params:
            if accumulator(param.dtype) == dtype:
                group.append(param)
                filled += param.size
                if filled >= BUFFER_SIZE:
                    yield group
                    group, filled = [], 0
        if group:
            yield group


def _add_up_gradients(params: list[Parameter], weight: float) -> None:
    """Set each gradient to the sum over ranks of `weight` times theirs. A missing one is 0."""
    xp, ends = cuda.get_array_module(params[0]), np.cumsum([p.size for p in params]).tolist()
    buffer = xp.empty(ends[-1], accumulator(params[0].dtype))
    views = [
        buffer[end - p.size : end].reshape(p.shape) for p, end in zip(params, ends, strict=True)
    ]
    for param, view in zip(params, views, strict=True):
        if param._grad is None:
            view.fill(0)
        else:
            xp.multiply(gradient(param), weight, out=view, dtype=view.dtype)
    world.add_up(buffer)
    for param, view in zip(params, views, strict=True):
        param.grad = view.astype(param.dtype, copy=False)
