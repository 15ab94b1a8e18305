"""Stand-in arrays, which record or batch what is done to them, and the IR that they record."""

from dezero.tracing import arranging, batching_kernels, lowering  # these fill the tables of rules
from dezero.tracing.errors import CompileError
from dezero.tracing.ir import Node, Primitive, Program, Value
from dezero.tracing.kernels import declare
from dezero.tracing.standin import StandIn, bind
from dezero.tracing.tracer import Trace, Tracer, trace_program
