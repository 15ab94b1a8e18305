"""The error for what cannot be captured, and the line of the program that caused it."""

import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterable
from types import FrameType

_PYTHON = (os.path.dirname(os.__file__) + os.sep, "<frozen ")
_DEZERO = (os.path.dirname(os.path.dirname(__file__)) + os.sep, "<dezero")
_PACKAGE = re.compile(r"(?:site|dist)-packages[/\\](\w+)")
_ARRAY_LIBRARIES = ("numpy", "cupy", "cupyx", "numba", "scipy")


class CompileError(RuntimeError):
    """A function does something that a recording of it could not repeat faithfully."""


class Unfollowed(CompileError):
    """The function uses something that `compile` does not know, so it must run eagerly."""


def is_library(filename: str) -> bool:
    """Whether a source file is part of Python, of the array libraries or of dezero."""
    if filename.startswith(_DEZERO) or filename.endswith(".pyx"):
        return True
    package = _PACKAGE.search(filename)
    return package[1] in _ARRAY_LIBRARIES if package else filename.startswith(_PYTHON)


def describe_line(filename: str, line: int) -> str:
    """The place and the text of a line, indented to follow a message."""
    text = linecache.getline(filename, line).strip()
    return f'\n  File "{filename}", line {line}' + (f"\n    {text}" if text else "")


def users_line(error: BaseException | None = None) -> str:
    """The innermost line outside the libraries that is running, or that led to `error`."""
    frames: Iterable[tuple[FrameType, int]] = traceback.walk_stack(sys._getframe())
    if error is not None:
        frames = [*reversed(list(traceback.walk_tb(error.__traceback__))), *frames]
    for frame, line in frames:
        if not is_library(frame.f_code.co_filename):
            return describe_line(frame.f_code.co_filename, line)
    return ""
