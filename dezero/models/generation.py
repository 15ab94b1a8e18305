"""The loop that makes a decoder's tokens one by one, and the rules by which each is drawn."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from dezero import cuda
from dezero.core.config import no_grad, test_mode
from dezero.core.variable import as_operand, raw
from dezero.cuda import Array
from dezero.dtypes import is_float, widened
from dezero.kernels import random
from dezero.kernels.softmax import softmax
from dezero.layers.attention import FixedCache
from dezero.layers.initializers import check_size

SMALLEST_CACHE = 256
CACHE_GROWTH = 4
"""Caches have few different sizes, so that most calls find their step already compiled."""

MOST_RESERVED = 1024
"""A cache has room for all new tokens, or for so many. If it fills up, a larger one is made."""

COMPILE_AFTER = 1000
"""By default, a model's step is compiled after so many runs of one block.

By then, running the blocks from Python has cost about as much time as compiling does.
"""

STEPPER = "_stepper"
"""The attribute in which a model keeps its `Stepper`."""


class Sampler:
    """Chooses tokens from logits. See `Decoder.generate` for the settings."""

    def __init__(self, temperature: float | None, top_k: int | None, top_p: float | None) -> None:
        if temperature is None:
            temperature = float(top_k is not None or top_p is not None)
        if not temperature >= 0:
            raise ValueError(f"generate: temperature ({temperature}) must not be negative")
        if top_p is not None and not 0 < top_p <= 1:
            raise ValueError(f"generate: top_p must lie in (0, 1], but is {top_p}")
        check_size("generate", top_k=top_k)
        self.temperature, self.top_k, self.top_p = temperature, top_k, top_p

    def __call__(self, logits: Array) -> Array:
        """One token (..., 1) for each row of logits (..., V)."""
        if np.isnan(logits).any():
            raise ValueError("generate: the logits are NaN: the model's training may have diverged")
        if not self.temperature:
            return logits.argmax(axis=-1)[..., None]
        logits = logits.astype(np.float64)
        if self.top_k is not None and self.top_k < logits.shape[-1]:
            least = np.partition(logits, -self.top_k, axis=-1)[..., -self.top_k, None]
            logits = np.where(logits < least, -np.inf, logits)
        p = softmax(logits / self.temperature, -1)
        if self.top_p is not None and self.top_p < 1:
            falling = np.sort(p, axis=-1)[..., ::-1]
            needed = falling.cumsum(axis=-1) - falling < self.top_p
            p = np.where(p < np.where(needed, falling, 1).min(axis=-1, keepdims=True), 0, p)
        totals = p.cumsum(axis=-1)
        point = random.uniform(totals, (*totals.shape[:-1], 1)) * totals[..., -1:]
        return (totals <= point).sum(axis=-1, keepdims=True)


def next_logits(model: Any, ids: Array, cache: Any, real: Array, positions: Array) -> Array:
    """The logits (..., V) of the token after `ids`, which the cache receives."""
    x = model.features(ids, cache, real, positions)
    return widened(model.logits(x[..., -1, :]).values())


class Stepper:
    """Runs `next_logits` for one model, and keeps the compiled version from call to call."""

    def __init__(self) -> None:
        from dezero import compiler  # here, to keep `import dezero` quick

        self.compiled: Callable[..., Array] = compiler.compile(next_logits)
        self.refusal = compiler.CompileError
        self.block_runs, self.compiles = 0, True

    def __call__(self, compile: bool | None, model: Any, *args: Any) -> Array:
        self.block_runs += len(model.blocks)
        if compile or (compile is None and self.compiles and self.block_runs > COMPILE_AFTER):
            try:
                return self.compiled(model, *args)
            except self.refusal:
                if compile:
                    raise
                self.compiles = False  # It has a part that cannot be traced, and nobody asked.
        return next_logits(model, *args)


class Run:
    """One call of `generate`.

    Attributes:
        ids: The tokens that the model has read, with all padding on the left.
        real: False at that padding.
    """

    def __init__(self, model: Any, ids: Array, mask: Any, compile: bool | None) -> None:
        xp = cuda.get_array_module(ids)
        real = xp.ones(ids.shape, bool) if mask is None else xp.asarray(raw(as_operand(mask)))
        if real.shape != ids.shape or is_float(real.dtype) or not real.any(axis=-1).all():
            raise ValueError(
                f"generate: attention_mask must be integers or booleans {ids.shape}, with a real "
                f"token in each prompt, but is {real.dtype} {real.shape}"
            )
        order = np.argsort(real.astype(bool), axis=-1, kind="stable")
        self.ids, self.real = (np.take_along_axis(x, order, -1) for x in (ids, real.astype(bool)))
        self.model, self.compile = model, compile

    def tokens(self, count: int, sampler: Sampler, stop_ids: Sequence[int]) -> Iterator[Array]:
        """Up to `count` arrays (...) of new tokens."""
        new, stopped = self.ids[..., -1:], np.zeros_like(self.ids[..., -1:], bool)
        steps = self._logits(count)
        for _ in range(count):
            with no_grad(), test_mode():  # not around `yield`: the caller keeps its own modes
                new = np.where(stopped, new, sampler(next(steps)))
            self.ids = np.concatenate([self.ids, new], axis=-1)
            self.real = np.concatenate([self.real, np.ones_like(stopped)], axis=-1)
            for token in stop_ids:
                stopped = stopped | (new == token)
            yield new[..., 0].copy()
            if stopped.all():
                return

    def _logits(self, count: int) -> Iterator[Array]:
        """The logits after the last of `ids`, again and again."""
        model, xp = self.model, cuda.get_array_module(self.ids)
        while True:
            # Read all the text that the model can see, in one call.
            first = -(model.context_size or 0)
            ids, real = self.ids[..., first:], self.real[..., first:]
            positions, cache = np.maximum(real.cumsum(axis=-1) - 1, 0), model.new_cache()
            yield next_logits(model, ids, cache, None if real.all() else real, positions)

            # Then go on token by token, until the cache is full.
            length = ids.shape[-1]
            size = _cache_size(length + min(count, MOST_RESERVED), model.context_size)
            slot, filled = xp.zeros(1, np.int64), xp.zeros((*ids.shape[:-1], size), bool)
            filled[..., :length] = real
            cache = [FixedCache(own, size, slot) for own in cache]
            step = vars(model).get(STEPPER) or vars(model).setdefault(STEPPER, Stepper())
            for place in range(length, size):
                slot[0], filled[..., place] = place, True
                positions = positions[..., -1:] + 1
                yield step(self.compile, model, self.ids[..., -1:].copy(), cache, filled, positions)


def _cache_size(needed: int, context_size: int | None) -> int:
    size = SMALLEST_CACHE
    while size < needed:
        size *= CACHE_GROWTH
    return min(size, context_size or size)


def padded(prompts: Sequence[Array]) -> tuple[Array, Array]:
    """Prompts of different lengths as ids (N, L), and the mask of their real tokens."""
    if any(prompt.ndim != 1 for prompt in prompts):
        raise ValueError("generate: prompts of different lengths must each be a list of ids")
    xp, lengths = cuda.get_array_module(prompts[0]), [len(prompt) for prompt in prompts]
    real = xp.arange(max(lengths)) < xp.asarray(lengths)[:, None]
    ids = xp.zeros(real.shape, np.int64)
    ids[real] = np.concatenate(prompts)
    return ids, real
