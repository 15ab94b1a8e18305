"""CUDA source for the loops and the small matrix products of a schedule.

A kernel takes a table of addresses and, for each operand, a slot of that table and an offset. So a
CUDA graph that has captured it serves whatever arrays a later call brings.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dezero.compiler.lowering.kernels import Instruction, LoopKernel, Operand, ProductKernel, Store
from dezero.kernels.reduction import Shape
from dezero.tracing import primitives as P
from dezero.tracing.ir import Node

THREADS = 256
SLOT_SHIFT = 40
OPTIONS = ("--fmad=false",)  # a value that two kernels compute must come out the same in both

_BUSY = 1 << 17  # threads that fill a card
_LONG_SUM = 1 << 14  # terms; a longer sum needs more threads than one block has
_SMALL_PRODUCT = 1 << 26  # multiplications; beyond this cuBLAS repays the break in the graph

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


class Launch(NamedTuple):
    """A kernel's source after its name, and the number of its blocks."""

    source: str
    blocks: int


def emits(node: Node) -> bool:
    """Whether a node gets a kernel here. The others are better left to CuPy."""
    primitive, values = node.primitive, (*node.inputs, *node.outputs)
    if not all(x.dtype.str[1:] in TYPES and x.size < 1 << 31 for x in values):
        return False
    if primitive.kind == "elementwise":
        dtypes = {x.dtype for x in node.args[primitive is P.where :]}
        kinds = EXPRESSIONS.get(primitive.name, ("",))[0]
        return len(dtypes) == 1 and dtypes.pop().kind in kinds
    if primitive is P.matmul:
        y, depth = node.outputs[0], node.args[0].shape[-1]
        return y.dtype.kind == "f" and depth <= _LONG_SUM and y.size * depth <= _SMALL_PRODUCT
    return primitive.kind != "reduction" or node.args[0].size <= _LONG_SUM * node.outputs[0].size


def launches(kernel: LoopKernel | ProductKernel) -> list[Launch]:
    """The kernels that do a step, in order: one for each set of axes along which it reduces."""
    if isinstance(kernel, ProductKernel):
        return [_product(kernel)]
    groups: dict[Shape, list[Store]] = {}
    for store in filter(lambda store: store.reduce, kernel.stores):
        strides = kernel.operands[store.operand].strides
        groups.setdefault(tuple(i for i, s in enumerate(strides) if not s), []).append(store)
    # The plain stores come last, as they may overwrite what the others read.
    plain = [store for store in kernel.stores if not store.reduce]
    groups.setdefault(next(reversed(groups), ()), []).extend(plain)
    return [_loop(kernel._replace(stores=tuple(group)), axes) for axes, group in groups.items()]


def _product(product: ProductKernel) -> Launch:
    """A sum of products over one more axis. It goes last if its terms lie side by side."""
    (*stack, rows, columns), a, b = product.shape, product.a, product.b
    axis = len(stack) + (2 if b[-2] == 1 else 1)

    def with_depth(values: Sequence[int], depth: int) -> Shape:
        return (*values[:axis], depth, *values[axis:])

    strides = [with_depth((*a[:-1], 0), a[-1]), with_depth((*b[:-2], 0, b[-1]), b[-2])]
    strides += [with_depth(each, 0) for each in (product.c, product.addend) if each]
    steps = ("load", (0,)), ("load", (1,)), ("multiply", (0, 1))
    loop = LoopKernel(
        with_depth((*stack, rows, columns), product.depth),
        tuple(Operand(product.dtype, each) for each in strides),
        tuple(Instruction(name, product.dtype, args) for name, args in steps),
        (Store(2, 2, "add"),),
    )
    return _loop(loop, (axis,), addend=3 if product.addend else None)


def _ctype(dtype: np.dtype[Any]) -> str:
    return TYPES[dtype.str[1:]]


def _indices(counter: str, shape: Shape, axes: Sequence[int]) -> list[str]:
    """Declares the index along each of `axes`, of which `counter` numbers the combinations."""
    steps = [math.prod(shape[axis] for axis in axes[k + 1 :]) for k in range(len(axes))]
    pairs = zip(axes, steps, strict=True)
    return [f"long long i{axis} = {counter} / {step}u % {shape[axis]}u;" for axis, step in pairs]


def _lanes(results: int, terms: int, adjacent: bool) -> int:
    """How many threads share the terms of one result. `adjacent`: the terms lie side by side."""
    wanted = max(_BUSY // results, 8 if adjacent else 1)
    most = THREADS if adjacent else THREADS // min(results, 8)  # keep the reads of a warp together
    return 1 << max(min(wanted, most, terms // 2), 1).bit_length() - 1


def _loop(loop: LoopKernel, reduced: Shape, addend: int | None = None) -> Launch:
    """Each thread takes one index of the kept axes, and its lane's share of the `reduced` ones."""
    shape, kept = loop.shape, [axis for axis in range(len(loop.shape)) if axis not in reduced]
    results, terms = (math.prod(shape[axis] for axis in axes) for axes in (kept, reduced))
    adjacent = len(shape) - 1 in reduced
    lanes = _lanes(results, terms, adjacent)
    per_block = THREADS // lanes
    lane_gap, result_gap = (1, lanes) if adjacent else (per_block, 1)

    def element(operand: int) -> str:
        strides = enumerate(loop.operands[operand].strides)
        return f"p{operand}[{' + '.join(f'i{axis} * {s}' for axis, s in strides if s) or 0}]"

    def combined(store: Store, *values: str) -> str:
        return EXPRESSIONS[str(store.reduce)][1].format(*values)

    sums = {f"sum{store.operand}": store for store in loop.stores if store.reduce}
    lines = [
        *(
            f"auto p{i} = ({_ctype(x.dtype)}*) (table[a{i} >> {SLOT_SHIFT}] + "
            f"(a{i} & {(1 << SLOT_SHIFT) - 1}));"
            for i, x in enumerate(loop.operands)
        ),
        f"unsigned lane = threadIdx.x / {lane_gap} % {lanes};",
        f"unsigned result = blockIdx.x * {per_block} + threadIdx.x / {result_gap} % {per_block};",
        *_indices("result", shape, kept),
        *(f"{_ctype(loop.operands[s.operand].dtype)} {name} = 0;" for name, s in sums.items()),
        f"if (result < {results}) for (unsigned term = lane; term < {terms}; term += {lanes}) {{",
        *_indices("term", shape, reduced),
    ]
    for i, (name, dtype, args) in enumerate(loop.body):
        names = [f"v{j}" for j in args]
        value = element(args[0]) if name == "load" else EXPRESSIONS[name][1].format(*names)
        lines.append(f"{_ctype(dtype)} v{i} = {value};")
    for name, store in sums.items():
        value = f"v{store.value}"
        lines.append(f"{name} = term == lane ? {value} : ({combined(store, name, value)});")
    lines += [f"{element(s.operand)} = v{s.value};" for s in loop.stores if not s.reduce]
    lines.append("}")
    for name, store in sums.items():
        mine, other = f"all_{name}[threadIdx.x]", f"all_{name}[threadIdx.x + gap * {lane_gap}]"
        lines += [
            f"__shared__ decltype({name}) all_{name}[{THREADS}];",
            f"{mine} = {name};",
            f"for (unsigned gap = {lanes // 2}; gap; gap /= 2) {{",
            "__syncthreads();",
            f"if (lane < gap) {mine} = {combined(store, mine, other)};",
            "}",
            f"if (lane == 0 && result < {results}) {element(store.operand)} = {mine}"
            + (";" if addend is None else f" + {element(addend)};"),
        ]
    parameters = "".join(f", long long a{i}" for i in range(len(loop.operands)))
    source = "\n".join([f"(const long long* table{parameters}) {{", *lines, "}"])
    return Launch(source, -(-results // per_block))


def module_source(names: dict[str, str]) -> str:
    """One translation unit, from the name that each kernel's source is given."""
    declaration = f'extern "C" __global__ void __launch_bounds__({THREADS})'
    return "\n".join(f"{declaration} {name}{source}" for source, name in names.items())
