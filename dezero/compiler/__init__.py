"""Graph and compile: a function is traced once, and the trace is then checked, or run fast."""

from dezero.compiler.compiled import compile
from dezero.compiler.graph import Graph
from dezero.compiler.spec import Spec, trace
from dezero.ir import CompileError
