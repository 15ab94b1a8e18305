"""Writes a Grid as the body of a CUDA kernel. Its operands are the pointers p0, p1..."""

from typing import Any

import numpy as np

from dezero.codegen.cuda.grids import THREADS, Grid, Phase
from dezero.codegen.scheduling.memory import Buffer, View
from dezero.codegen.scheduling.steps import describe
from dezero.ir import primitives as P
from dezero.ir.program import Node
from dezero.kernels.checks import check_range
from dezero.kernels.reduction import Shape

MAX_ELEMENTS = 1 << 30  # rows and terms are counted in 32 bits
MAX_PRODUCT_DEPTH = 1 << 14
MAX_MULTIPLICATIONS = 1 << 26  # beyond this cuBLAS repays the break in the graph

TYPES = {
    "b1": "bool", "f4": "float", "f8": "double",
    "i1": "signed char", "i2": "short", "i4": "int", "i8": "long long",
    "u1": "unsigned char", "u2": "unsigned short", "u4": "unsigned", "u8": "unsigned long long",
}  # fmt: skip

_OPERATORS = {
    "add": "+", "subtract": "-", "multiply": "*", "less": "<", "less_equal": "<=", "greater": ">",
    "greater_equal": ">=", "equal": "==", "not_equal": "!=", "logical_and": "&&",
    "logical_or": "||",
}  # fmt: skip

_FUNCTIONS = "sqrt exp expm1 log log1p log2 log10 sin cos tan sinh cosh tanh floor ceil rint trunc"

# For each name, the kinds of dtype that it takes and its expression.
EXPRESSIONS = {
    **{name: ("biuf", f"{{0}} {sign} {{1}}") for name, sign in _OPERATORS.items()},
    **{name: ("f", name + "({0})") for name in (*_FUNCTIONS.split(), "isnan", "isinf", "isfinite")},
    "astype": ("biuf", "{0}"),
    "where": ("biuf", "{0} ? {1} : {2}"),
    "divide": ("f", "{0} / {1}"),
    "power": ("f", "pow({0}, {1})"),
    "negative": ("if", "-{0}"),
    "absolute": ("f", "fabs({0})"),
    "square": ("iuf", "{0} * {0}"),
    "reciprocal": ("f", "1 / {0}"),
    "sign": ("if", "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}"),
    "maximum": ("biuf", "{0} > {1} || {0} != {0} ? {0} : {1}"),
    "minimum": ("biuf", "{0} < {1} || {0} != {0} ? {0} : {1}"),
    "bitwise_and": ("biu", "{0} & {1}"),
    "bitwise_or": ("biu", "{0} | {1}"),
    "invert": ("b", "!{0}"),
    "logical_not": ("biuf", "!{0}"),
}


KERNEL = f'extern "C" __global__ void __launch_bounds__({THREADS})'

PREAMBLE = f"""
// Kernels only copy complex and half-precision numbers. CuPy computes with them.
template <int bytes> struct Bits {{ short parts[bytes / 2]; }};

// All reductions take turns in this memory, of which a block may have only 48 kB.
__shared__ long long shared_memory[{THREADS}];

// Combines the values of a row's first `count` lanes, which are `gap` threads apart, for lane 0.
template <class T, class Combine> __device__ T across_lanes(
    T value, unsigned lane, unsigned lanes, unsigned count, unsigned gap, Combine combine
) {{
    T* mine = (T*) (shared_memory + threadIdx.x);
    for (unsigned half = lanes / 2; half; half /= 2) {{
        *mine = value;
        __syncthreads();
        if (lane < half && lane + half < count)
            value = combine(value, *(T*) (shared_memory + threadIdx.x + half * gap));
        __syncthreads();
    }}
    return value;
}}
"""


def emits(node: Node) -> bool:
    """Whether a node gets a kernel here. The others are better left to CuPy."""
    primitive, values = node.primitive, (*node.inputs, *node.outputs)
    if not all(x.dtype.str[1:] in TYPES and x.size <= MAX_ELEMENTS for x in values):
        return False
    if primitive.kind == "elementwise":
        dtypes = {x.dtype for x in node.args[primitive is P.where :]}
        kinds = EXPRESSIONS.get(primitive.name, ("",))[0]
        return len(dtypes) == 1 and dtypes.pop().kind in kinds
    if primitive is P.matmul:
        y, depth = node.outputs[0], node.args[0].shape[-1]
        small = depth <= MAX_PRODUCT_DEPTH and y.size * depth <= MAX_MULTIPLICATIONS
        return y.dtype.kind == "f" and small
    return primitive.kernel in (None, check_range)


def c_type(dtype: np.dtype[Any]) -> str:
    return TYPES.get(dtype.str[1:]) or f"Bits<{dtype.itemsize}>"


class Body:
    """The statements of a Grid's kernel, in which `block` is the number of the running block.

    Args:
        state: The buffers that the program updates.
        any_size: Write lengths and strides as the variables n0, n1..., so that other sizes can
            use the same kernel.

    Attributes:
        text: The statements.
        operands: The view that each pointer stands for.
        sizes: The value of each of n0, n1...
    """

    def __init__(self, grid: Grid, state: set[Buffer], any_size: bool) -> None:
        self.grid, self.state, self.any_size = grid, state, any_size
        self.operands: list[View] = []
        self.sizes: list[int] = []
        lanes, chunks, rows = map(self._size, (grid.lanes, grid.chunks, grid.phases[0].rows))
        lane, place = "threadIdx.x % lanes", "threadIdx.x / lanes"
        if not grid.adjacent:
            lane, place = "threadIdx.x / per_block", "threadIdx.x % per_block"
        self.lines = [
            f"const unsigned lanes = {lanes}, chunks = {chunks}, rows = {rows};",
            f"const unsigned per_block = {THREADS} / lanes, chunk = block % chunks;",
            f"const unsigned lane = {lane}, row = block / chunks * per_block + {place};",
            "const unsigned first_term = chunk * lanes + lane;",
        ]
        for phase in grid.phases:
            self.lines.append("{" if phase is grid.phases[0] else "__syncthreads(); {")
            self._phase(phase)
            self.lines.append("}")
        self.text = "\n".join(self.lines)

    def _size(self, n: int) -> str:
        if n == 1 or not self.any_size:
            return str(n)
        self.sizes.append(n)
        return f"n{len(self.sizes) - 1}"

    def _indices(self, counter: str, shape: Shape, axes: Shape) -> None:
        """Declare the index along each of `axes`, of which `counter` numbers the combinations."""
        for axis in reversed(axes[1:]):
            length = self._size(shape[axis])
            self.lines.append(f"long long i{axis} = {counter} % {length};")
            counter = f"{counter} / {length}"
        self.lines += [f"long long i{axis} = {counter};" for axis in axes[:1]]

    def _element(self, x: View) -> str:
        self.operands.append(x)
        steps = [f"i{axis} * {self._size(s)}" for axis, s in enumerate(x.strides) if s]
        return f"p{len(self.operands) - 1}[{' + '.join(steps) or 0}]"

    def _phase(self, phase: Phase) -> None:
        loop, views = describe(phase.loop, self.state)
        sums = {f"sum{store.operand}": store for store in loop.stores if store.reduce}
        add = self.lines.append
        add(f"const unsigned terms = {self._size(phase.terms)};")
        self._indices("row", loop.shape, phase.row_axes)
        for name, store in sums.items():
            add(f"{c_type(views[store.operand].dtype)} {name} = 0;")
        add("if (row < rows)")
        add("for (unsigned term = first_term; term < terms; term += lanes * chunks) {")
        self._indices("term", loop.shape, phase.term_axes)
        for i, (name, dtype, args) in enumerate(loop.body):
            if name == "load":
                value = self._element(views[args[0]])
            else:
                value = EXPRESSIONS[name][1].format(*[f"v{j}" for j in args])
            add(f"{c_type(dtype)} v{i} = {value};")
        for name, store in sums.items():
            combined = EXPRESSIONS[store.reduce][1].format(name, f"v{store.value}")
            add(f"{name} = term == first_term ? v{store.value} : ({combined});")
        for store in loop.stores:
            if not store.reduce:
                add(f"{self._element(views[store.operand])} = v{store.value};")
        add("}")
        gap = "1" if self.grid.adjacent else "per_block"
        for name, store in sums.items():
            combined = EXPRESSIONS[store.reduce][1].format("a", "b")
            combine = f"[](decltype({name}) a, decltype({name}) b) {{ return {combined}; }}"
            add(f"{name} = across_lanes({name}, lane, lanes, terms, {gap}, {combine});")
            result = self._element(views[store.operand])
            add(f"if (lane == 0 && row < rows) (&{result})[chunk * rows] = {name};")
