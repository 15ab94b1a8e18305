"""Stand-in arrays, which record or batch what is done to them, and the IR that they record."""

from dezero.ir import arithmetic, arranging, batching_kernels
from dezero.ir.errors import CompileError
from dezero.ir.kernel_shapes import declare
from dezero.ir.program import Node, Primitive, Program, Value
from dezero.ir.standin import StandIn, bind
from dezero.ir.tracer import Trace, Tracer, trace_program
