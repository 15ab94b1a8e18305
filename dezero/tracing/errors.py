"""The error for what cannot be captured, and the line of the program that caused it."""

import linecache
import os
import sys
import traceback
from collections.abc import Iterable
from types import FrameType

_LIBRARIES = frozenset({"dezero", "numpy", "cupy", "numba", "scipy", *sys.stdlib_module_names})


class CompileError(RuntimeError):
    """A function does something that a recording of it could not repeat faithfully."""


def is_library(module: str | None) -> bool:
    """Whether the module of this name is part of Python, of the array libraries or of dezero."""
    return (module or "").partition(".")[0] in _LIBRARIES


def describe_line(filename: str, line: int) -> str:
    """The place and the text of a line, indented to follow a message."""
    text = linecache.getline(filename, line).strip()
    return f'\n  File "{os.fspath(filename)}", line {line}' + (f"\n    {text}" if text else "")


def users_line(error: BaseException | None = None) -> str:
    """The innermost line outside the libraries that is running, or that led to `error`."""
    frames: Iterable[tuple[FrameType, int]] = traceback.walk_stack(sys._getframe())
    if error is not None:
        frames = [*reversed(list(traceback.walk_tb(error.__traceback__))), *frames]
    for frame, line in frames:
        if not is_library(frame.f_globals.get("__name__", "dezero")):
            return describe_line(frame.f_code.co_filename, line)
    return ""
