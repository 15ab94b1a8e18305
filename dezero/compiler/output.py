"""Printing, writing and logging. A trace puts them off, and each call does them after its run."""

import io
import logging
import sys
from collections.abc import Callable
from typing import Any

from dezero.compiler.intercept import Sealed
from dezero.core.variable import Variable
from dezero.tracing import Trace, Tracer
from dezero.tracing.tracer import active

_SENDING = {"write", "flush", "debug", "info", "warning", "error", "critical", "log"}


def is_outlet(x: Any) -> bool:
    """Whether `x` is a file, a logger, or a module through which programs reach those."""
    return x is sys or x is logging or isinstance(x, io.IOBase | logging.Logger)


class Output:
    """What one trace has put off.

    Attributes:
        calls: For each call, the expression for its function, its arguments and its keywords.
    """

    def __init__(self, trace: Trace, constant: Callable[[Any], str]) -> None:
        self.trace, self.constant = trace, constant
        self.calls: list[tuple[str, tuple[Any, ...], dict[str, Any]]] = []

    def deferred(self, function: Callable[..., Any], name: str) -> Callable[..., None]:
        """What stands for `function`, which the expression `name` gives."""

        def call(*values: Any, **options: Any) -> None:
            if active.get() is not self.trace:  # another thread shares the global
                return function(*values, **options)
            held = [x.detach() if isinstance(x, Variable) else x for x in values]
            shown = tuple([x.copy() if type(x) is Tracer else x for x in held])
            if options.get("file") is sys.stderr or options.get("file") is sys.stdout:
                options["file"] = Outlet(self, options["file"], self.constant(options["file"]))
            self.calls.append((name, shown, options))

        return call


class Outlet:
    """Takes the place of something that `is_outlet`. `expression` gives it in generated code."""

    def __init__(self, output: Output, target: Any, expression: str) -> None:
        self._output, self._target, self.expression = output, target, expression

    def __getattr__(self, key: str) -> Any:
        output, x, name = self._output, getattr(self._target, key), f"{self.expression}.{key}"
        if active.get() is not output.trace:
            return x
        if key in _SENDING:
            return output.deferred(x, name)
        if x is logging.getLogger:
            return self._logger
        if isinstance(self._target, io.IOBase) and callable(x):
            return Sealed(output.trace, f"a file's {key}()")
        return Outlet(output, x, name) if is_outlet(x) else x

    def __iter__(self) -> Any:
        return iter(Sealed(self._output.trace, "the lines of a file"))

    def _logger(self, name: str | None = None) -> "Outlet":
        logger = logging.getLogger(name)
        return Outlet(self._output, logger, self._output.constant(logger))
