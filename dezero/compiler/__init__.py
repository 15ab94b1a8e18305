"""Graph and compile: a function is traced once, and the trace is then checked, or run fast."""

from dezero.compiler import summary  # which serves Layer.summary
from dezero.compiler.cache import compile
from dezero.compiler.graph import Graph
from dezero.compiler.spec import Spec
from dezero.tracing import CompileError
