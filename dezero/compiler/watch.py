"""Watches the Python functions that a trace enters, for what the copies of the state cannot stop.

Libraries run as they are. One of them may draw from NumPy's generator, use a file, or call code of
the program that it was given earlier, and that is therefore no copy.
"""

import dis
import functools
import gc
import itertools
import signal
import sys
import traceback
import weakref
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from dezero.compiler import trust
from dezero.compiler.namespaces import is_copy
from dezero.core.variable import Variable
from dezero.ir import Trace
from dezero.ir.errors import Unfollowed, is_library

_ARRAY_MODULE = vars(Variable)["array_module"].fget.__code__


class Watch:
    """A trace function, as debuggers have one. It sees only the thread that calls `run`.

    Attributes:
        catches: Some code of the program that has run has an `except`.
        names: The attributes and globals that such code names.
    """

    def __init__(self, trace: Trace) -> None:
        self.trace, self.catches = trace, False
        self.names: set[str] = set()
        self._harmless: dict[int, CodeType] = {}
        self._previous: Any = None

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)`, watched."""
        self._previous = sys.gettrace()
        try:
            sys.settrace(self._enter)
            return function(*args)
        finally:
            sys.settrace(self._previous)

    def _enter(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        if id(code) in self._harmless and self.trace.open:
            return None
        if not self.trace.open:  # Ctrl-C came just as `run` was about to stop watching
            return sys.settrace(self._previous)
        module = frame.f_globals.get("__name__") or ""
        if is_copy(frame.f_globals):
            self.catches = self.catches or _catches(code)
            self.names.update(code.co_names)
        elif code is _ARRAY_MODULE:  # which gives the real NumPy, and not what stands for it
            caller: Any = frame.f_back
            if is_copy(caller.f_globals) and _lines_that_draw(caller.f_code):
                self._refuse("array_module.random")
        elif not (trust.is_pure_module(module) or is_library(code.co_filename)):
            if not (_reads_only_arguments(frame) or _is_incidental(frame)):
                reason = f"a library calls {code.co_qualname} in a way that cannot be followed"
                self.trace.fail(reason, Unfollowed)
        elif module.startswith("dezero") and trust.UNREPEATABLE.match(f"{module}."):
            self._refuse(f"{code.co_name}()")
        elif _lines_that_draw(code):
            return self._step
        else:
            self._harmless[id(code)] = code
        return None

    def _step(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "line" and frame.f_lineno in _lines_that_draw(frame.f_code):
            self._refuse(f"{frame.f_code.co_name}(), which draws from np.random")
        return self._step

    def _refuse(self, what: str) -> None:
        self.trace.fail(trust.refusal(what), trust.Unrepeatable)


@functools.lru_cache(1024)
def _lines_that_draw(code: CodeType) -> set[Any]:
    """The lines with a call such as `np.random.rand`."""
    if "random" not in code.co_names:
        return set()
    return {
        a.positions and a.positions.lineno
        for a, b in itertools.pairwise(dis.get_instructions(code))
        if (a.opname, a.argval) == ("LOAD_ATTR", "random")
        and b.opname in ("LOAD_ATTR", "LOAD_METHOD")
        and b.argval.islower()
        and b.argval not in ("get_state", "set_state", "default_rng")
    }


@functools.lru_cache(1024)
def _catches(code: CodeType) -> bool:
    names = [x.opname for x in dis.get_instructions(code)] if code.co_exceptiontable else []
    is_bare = ("PUSH_EXC_INFO", "POP_TOP") in itertools.pairwise(names)
    return is_bare or "CHECK_EXC_MATCH" in names or "suppress" in code.co_names


def _reads_only_arguments(frame: FrameType) -> bool:
    """Whether it uses no enclosed variable, and no global but those that never change."""
    code, found = frame.f_code, frame.f_globals
    if set(code.co_freevars) - {"__class__"} or {"print", "open", "input"} & set(code.co_names):
        return False
    return all(trust.is_constant(found[name]) for name in code.co_names if name in found)


def _is_incidental(frame: Any) -> bool:
    """Whether Python itself has made the call: for an import, a signal, or to collect garbage."""
    if "-packages" in frame.f_code.co_filename:  # a tool, such as a debugger
        return True
    callbacks = [
        *map(signal.getsignal, signal.valid_signals()),
        *gc.callbacks,
        weakref.finalize.__call__,
    ]
    codes = [getattr(f, "__code__", None) for f in callbacks]
    for caller, _ in traceback.walk_stack(frame):
        code = caller.f_code
        if code is Watch.run.__code__:
            break
        if code in codes or code.co_name == "__del__" or "importlib" in code.co_filename:
            return True
    return False
