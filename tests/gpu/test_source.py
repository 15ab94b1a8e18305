"""Without a GPU: all CUDA source compiles, and the names that we use exist in CuPy."""

import ast
import inspect
import operator
import re
from pathlib import Path

import numpy as np
import pytest

import dezero
from dezero.codegen import backend
from dezero.codegen.calls import from_reference
from dezero.ir.replay import replay
from dezero.kernels import normalization, softmax, updates
from tests.cases import all_cases
from tests.gpu.models import MODELS, make
from tests.gpu.test_table import derivatives, inputs_of

cupy = pytest.importorskip("cupy")
nvrtc = pytest.importorskip("cupy_backends.cuda.libs.nvrtc")

from dezero.codegen.cuda import executable, launch, source  # noqa: E402 (these import CuPy)
from dezero.codegen.cuda.kernels import handwritten, pooling, windows  # noqa: E402


def compile_cuda(text):
    """To a cubin for the oldest cards that CUDA 13 serves. Raises with the compiler's log.

    PTX would not do: only a cubin has limits on shared memory and on a kernel's arguments.
    """
    program = nvrtc.createProgram(text, "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(program, ["-arch=sm_75", "-std=c++17", *launch.OPTIONS])
    except nvrtc.NVRTCError:
        raise SyntaxError(nvrtc.getProgramLog(program)) from None
    finally:
        nvrtc.destroyProgram(program)


@pytest.mark.parametrize(
    ("body", "message"),
    [("g();", "undefined"), ("__shared__ double s[7000]; s[*x] = 1; *x = s[x[1]];", "shared data")],
)
def test_bad_source_is_refused(body, message):
    with pytest.raises(SyntaxError, match=message):
        compile_cuda(f"__global__ void f(int* x) {{ {body} }}")


HANDWRITTEN = [x for x in (vars(pooling) | vars(windows)).values() if type(x) is handwritten.Cuda]


@pytest.mark.parametrize("kernel", HANDWRITTEN, ids=lambda kernel: kernel.name)
def test_handwritten_kernels_compile(kernel):
    for text in kernel.sources.values():
        compile_cuda(text)


ROWS, ROW = np.ones((300, 400), np.float32), np.ones(400, np.float32)
STATISTICS = ROWS[:, :1], ROWS[:, :1]


@pytest.mark.parametrize(
    ("kernel", "args"),
    [
        (updates.adam, (ROW, ROW, ROW, ROW, 0.1, 0.9, 0.99, 1e-8)),
        (updates.sum_of_squares, (ROWS,)),
        (softmax.cross_entropy, (ROWS, np.zeros(300, int))),
        (normalization.normalize_backward, (ROWS, ROWS, ROW, *STATISTICS, (1,), 1e-5, True)),
    ],
)
def test_eager_kernels_compile(kernel, args):
    stages = []

    def build(program, inputs):
        stages.extend(executable.build_eager(program, inputs).stages)

    from_reference(kernel, build)(*args)
    assert stages
    for direct, *_ in stages:
        room = launch.MAX_ARGUMENT_BYTES // direct.format.size if direct.may_wait else 1
        check = f"static_assert(sizeof(Call) == {direct.format.size});"
        compile_cuda(launch.for_calls(direct.source, room) + check)


def compile_generated(monkeypatch, calls):
    """Compile the kernels that the GPU's back end makes of these calls, which run on the host."""
    bodies = []

    def build(program):
        bodies.extend(executable.Plan(program, eager=False).bodies.values())
        return replay(program)

    monkeypatch.setattr(backend, "build", build)
    monkeypatch.setattr(backend, "has_native", lambda: True)
    for f, args in calls:
        compiled = dezero.compile(f)
        for _ in range(3):
            compiled(*args)
        assert compiled.cache.traces
    assert bodies
    compile_cuda(launch.GraphModule(bodies).source)


@pytest.mark.parametrize("name", MODELS)
def test_generated_training_step_compiles(monkeypatch, name):
    compile_generated(monkeypatch, [make(name, False)[2:]])


def test_many_sums_in_one_loop_fit_in_shared_memory(monkeypatch):
    def sums(x):
        x = np.exp(x)
        return [(x * k).sum() for k in range(2, 32)]

    compile_generated(monkeypatch, [(sums, [np.ones(5000)])])


def test_every_expression_compiles_for_every_type_that_it_takes():
    functions = []
    for name, (kinds, expression) in source.EXPRESSIONS.items():
        for code, ctype in source.TYPES.items():
            if code[0] in kinds:
                body = f"x[0] = {expression.format('x[1]', 'x[2]', 'x[3]')};"
                functions.append(f"__device__ void {name}_{code}({ctype}* x) {{ {body} }}")
    compile_cuda("\n".join(functions))


def test_generated_rows_of_the_table_compile(monkeypatch):
    """One row in 32, as the compiler takes minutes for all. With a GPU, all of them run."""
    calls = [
        (lambda *inputs, case=case: derivatives(case, 1, *inputs), inputs_of(case, "f"))
        for case in all_cases()[::32]
    ]
    compile_generated(monkeypatch, calls)


def uses_of_cupy():
    """Each dotted name that follows `cupy`, `xp` or `get_array_module(...)`, with its keywords."""
    for path in Path(dezero.__file__).parent.rglob("*.py"):
        text = path.read_text("utf-8")
        nodes = list(ast.walk(ast.parse(text))) if re.search("cupy|array_module", text) else []
        calls = {node.func: node for node in nodes if isinstance(node, ast.Call)}
        for node in nodes:
            names, root = [], node
            while isinstance(root, ast.Attribute) and root.attr != "cupy":
                names, root = [root.attr, *names], root.value
            head = ast.unparse(root.func if isinstance(root, ast.Call) else root) if names else ""
            if head.rpartition(".")[2] in ("cupy", "xp", "get_array_module"):
                keywords = [k.arg for k in calls[node].keywords if k.arg] if node in calls else []
                yield ".".join(names), keywords


def test_every_name_and_keyword_exists_in_cupy():
    uses = list(uses_of_cupy())
    assert {"add.at", "RawKernel", "cuda.Stream", "random.reset_states"} <= dict(uses).keys()
    for name, keywords in uses:
        if name == "cuda.cublas":  # importing it loads cuBLAS, which only a GPU's machine has
            continue
        found = operator.attrgetter(name)(cupy)
        if inspect.isfunction(found):
            inspect.signature(found).bind_partial(**dict.fromkeys(keywords))
        else:  # compiled, and described by its docstring only
            assert all(keyword in found.__doc__ for keyword in keywords), name
