"""Graph and compile: a function is traced once, and the trace is then checked, or run fast."""

from dezero.compiler.cache import compile
from dezero.tracing import CompileError
