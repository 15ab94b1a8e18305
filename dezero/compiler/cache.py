"""Chooses, call by call, between a captured variant of a function, a new one and an eager run."""

import contextlib
import functools
import warnings
from collections.abc import Callable
from typing import Any

from dezero import cuda, trees
from dezero.autodiff.dual import Dual
from dezero.compiler.capture import Build, Unsettled, capture
from dezero.compiler.guards import EAGER, MISS
from dezero.compiler.holders import Memory, NewArrays
from dezero.compiler.long_loops import LONG_LOOP, may_scan, steps_of
from dezero.compiler.opaque import EagerCall, ShapesUnknown, culprit
from dezero.core.config import compiled_call, current, observing
from dezero.core.variable import Variable
from dezero.ir import CompileError, Program
from dezero.ir.errors import Unfollowed, users_line
from dezero.ir.replay import replay
from dezero.ir.tracer import Keep, active
from dezero.layers import Layer

MAX_VARIANTS = 32
"""The captures that one function keeps. The one that was used longest ago gives way."""

MAX_IMMEDIATE_TRACES = 8
"""So many traces are made as soon as they are needed. One costs as much as hundreds of calls."""

PATIENCE = 128
"""After those, calls of one kind must run eagerly so often to be worth another."""

MAX_UNSETTLED_CALLS = 3
"""So many calls in a row may create state."""

MAX_SIGNATURES = 1024


class _Signature:
    """What is known of the calls in one mode whose arguments are of the same kinds.

    Attributes:
        misses: How many no variant has served. They run eagerly until one has succeeded.
        has_failed: A trace of one could not be followed, and the user has been warned.
        results: What opaque code returned in the last eager one.
    """

    def __init__(self) -> None:
        self.misses, self.has_failed = 0, False
        self.results: dict[Any, Any] = {}


class Cache:
    """The variants of one function. It needs no lock: a trace changes only its own copies.

    Attributes:
        variants: What `capture` returned, latest used first.
        traces: How many have been made.
        traces_first_calls: Run a first call eagerly only if it must, as when it creates state.
    """

    def __init__(self, keep: Keep, build: Build) -> None:
        self.keep, self.build, self.memory = keep, build, Memory()
        self.variants: list[Callable[[Any, Any], Any]] = []
        self.latest: Callable[[Any, Any], Any] = lambda args, kwargs: MISS
        self.traces = self._unsettled = 0
        self.traces_first_calls = False
        self._signatures: dict[Any, _Signature] = {}

    def call(self, fun: Callable[..., Any], args: Any, kwargs: Any, answer: Any) -> Any:
        """A call to which the latest variant has given the `answer` MISS or EAGER."""
        state = current()
        if state.transforms or state.observers or state.variable_class or active.get():
            return fun(*args, **kwargs)  # a transform needs the graph, and a trace takes it in
        for variant in self.variants if answer is MISS else ():
            if (answer := variant(args, kwargs)) is not MISS:
                self._promote(variant)
                break
        if answer is MISS:
            return self._call_unserved(fun, args, kwargs)
        return self._eagerly(fun, args, kwargs, {}) if answer is EAGER else answer

    def _call_unserved(self, fun: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        leaves = trees.leaves((args, kwargs), whole=(Layer,))
        if any(isinstance(x, Dual) for x in leaves):
            return fun(*args, **kwargs)
        if len(self._signatures) > MAX_SIGNATURES:
            self._signatures.clear()
        key = current().train, current().record, tuple(map(_kind, leaves))
        signature, obstacle = self._signatures.setdefault(key, _Signature()), None
        try:
            variant = self._trace(fun, args, kwargs, signature)
        except Unfollowed as error:
            obstacle = str(error)
        except CompileError:
            signature.misses -= 1  # so that every such call raises
            raise
        except Exception as error:
            obstacle = f"tracing it raised {error!r}{users_line(error)}"
        else:
            result = self._promote(variant)(args, kwargs) if variant else MISS
            if result is not MISS and result is not EAGER:
                return result
        if signature.misses == 2 * PATIENCE:
            obstacle = obstacle or f"{self.memory.last_change} keeps changing{users_line()}"
        try:
            result = self._eagerly(fun, args, kwargs, signature.results)
        except Exception:  # the function's own fault, which a trace might not notice
            if signature.misses == 1:
                signature.misses = 0
            raise
        if obstacle and not signature.has_failed:
            signature.has_failed = True
            warnings.warn(f"dezero.compile runs a function uncompiled: {obstacle}", stacklevel=4)
        return result

    def _eagerly(self, fun: Callable[..., Any], args: Any, kwargs: Any, results: Any) -> Any:
        call = EagerCall(self.memory.opaque, results)
        token = compiled_call.set(call)
        try:
            with observing(call) if call.opaque else contextlib.nullcontext():
                result = fun(*args, **kwargs)
        finally:
            compiled_call.reset(token)
        return _as_compiled(result, call)

    def _promote(self, variant: Any) -> Any:
        others = [other for other in self.variants if other is not variant]
        self.latest, self.variants = variant, [variant, *others[: MAX_VARIANTS - 1]]
        return variant

    def _trace(self, fun: Any, args: Any, kwargs: Any, signature: _Signature) -> Any:
        """A new variant, or None if this call had better run eagerly."""
        misses = signature.misses
        signature.misses += 1
        if self.traces < MAX_IMMEDIATE_TRACES and not signature.has_failed:
            is_due = misses > 0 and (misses <= MAX_IMMEDIATE_TRACES or misses.bit_count() == 1)
        else:
            is_due = misses >= PATIENCE and misses.bit_count() == 1
        if not is_due:
            is_first = misses == 0 and self.traces < MAX_IMMEDIATE_TRACES
            is_wanted = is_first and (self.traces_first_calls or may_scan(fun))
            return self._trace_first_call(fun, args, kwargs) if is_wanted else None
        # Native code is made at once, unless variants keep going out of date.
        is_early = misses <= 2 + len(self.memory.opaque)
        build = self.build if is_early else functools.partial(_when_reused, self.build)
        variant = self._capture(fun, args, kwargs, self.memory, signature.results, self.keep, build)
        self.traces += variant is not None
        return variant

    def _trace_first_call(self, fun: Any, args: Any, kwargs: Any) -> Any:
        """A variant for a first call that needs no eager run. By default, only for a long loop."""
        steps, unsettled = [0], self._unsettled

        def build(program: Program) -> Callable[..., Any]:
            steps[0] = max(steps[0], steps_of(program))
            return self.build(program)

        try:
            variant = self._capture(fun, args, kwargs, self.memory, {}, self.keep, build)
        except Exception:  # If it still fails after the eager call, the next call says so.
            return None
        finally:
            self._unsettled = unsettled
        if variant is None or not (self.traces_first_calls or steps[0] >= LONG_LOOP):
            return None
        self.traces += 1
        return variant

    def _capture(self, *arguments: Any) -> Any:
        """`capture`, repeated as long as a failure teaches something."""
        memory = self.memory
        try:
            variant = capture(*arguments)
        except (Unsettled, ShapesUnknown) as change:
            self._unsettled += 1
            path = getattr(change, "appends", None)
            if self._unsettled > 1 and path and path not in memory.logs:
                memory.logs.add(path)
                return self._capture(*arguments)
            if self._unsettled > MAX_UNSETTLED_CALLS:
                memory.first_keys.clear()  # this call adds nothing
                raise CompileError(str(change)) from None
            return None
        except Exception as error:
            return self._capture_otherwise(error, arguments)
        self._unsettled = 0
        return variant

    def _capture_otherwise(self, error: Exception, arguments: Any) -> Any:
        memory = self.memory
        may_help = isinstance(error, CompileError) and not isinstance(error, Unfollowed)
        if may_help and (before := memory.new_arrays) is not NewArrays.ALL:
            memory.new_arrays, variant = NewArrays(before + 1), None
            try:
                with contextlib.suppress(CompileError):
                    variant = self._capture(*arguments)
            finally:
                memory.new_arrays = before if variant is None else memory.new_arrays
            if variant is not None or culprit(error) in memory.opaque:
                return variant
        if (code := culprit(error)) is None or code in memory.opaque:
            raise error
        memory.opaque.add(code)
        return None


def _when_reused(build: Build, program: Program) -> Callable[..., Any]:
    builds = iter([replay])
    built = functools.cache(lambda make: make(program))
    return lambda *inputs: built(next(builds, build))(*inputs)


def _kind(x: Any) -> Any:
    x = x._raw if isinstance(x, Variable) else x
    return (x.shape, x.dtype, cuda.is_cupy(x)) if hasattr(x, "strides") else type(x)


def _as_compiled(result: Any, call: EagerCall) -> Any:
    """The result of an eager call as a variant gives it: copies, but for what is in the graph."""

    def copy(x: Any) -> Any:
        if isinstance(x, Variable):
            return x if x._node in in_graph else Variable(copy(x._raw), x.name, False)
        return x.copy() if hasattr(type(x), "__array_function__") and hasattr(x, "copy") else x

    leaves, structure = trees.flatten(result, whole=(Layer,))
    in_graph = call.in_graph([x._node for x in leaves if isinstance(x, Variable)])
    return trees.unflatten(structure, map(copy, leaves))
