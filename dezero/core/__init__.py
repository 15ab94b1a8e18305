"""The engine: Variables, Functions, and the backward pass through the graph that they form.

Read `variable`, `function` and `backward` first; `operation` is how the built-ins are written.
"""

from typing import Any

from dezero.core.config import Config, no_grad, test_mode, using_config
from dezero.core.dispatch import book_names
from dezero.core.function import Function
from dezero.core.variable import Parameter, Variable, as_array, as_variable

__all__ = [
    "Config",
    "Function",
    "Parameter",
    "Variable",
    "as_array",
    "as_variable",
    "no_grad",
    "setup_variable",
    "test_mode",
    "using_config",
]


def setup_variable() -> None:
    """Does nothing: Variable already has its operators. Programs for the book call it."""


def __getattr__(name: str) -> Any:
    """`add`, `Add` and the rest of the arithmetic, which `dezero.functions` defines."""
    if name not in book_names:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return book_names[name]
