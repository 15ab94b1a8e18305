"""The engine: Variables, Functions, and the backward pass through the graph that they form.

Read `node`, `variable`, `function` and `backward`, in this order. `operation` is how the built-in
Functions are written. The other modules are details that those five call on.
docs/architecture.md lists each difference from the tutorial's engine.
"""

from dezero.core.config import Config, no_grad, test_mode, using_config
from dezero.core.function import Function
from dezero.core.operands import as_array
from dezero.core.variable import Parameter, Variable, as_variable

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
