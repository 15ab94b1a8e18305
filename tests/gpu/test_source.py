"""Without a GPU: all CUDA source compiles, and the names that we use exist in CuPy."""

import ast
import importlib
import inspect
import operator
import pkgutil
import re
from pathlib import Path

import pytest

import dezero
from dezero.compiler import backend
from dezero.tracing.replay import replay
from tests.cases import all_cases
from tests.gpu.models import MODELS, make
from tests.gpu.test_table import derivatives, inputs_of

cupy = pytest.importorskip("cupy")
nvrtc = pytest.importorskip("cupy_backends.cuda.libs.nvrtc")

from dezero.compiler.gpu import executable, loops  # noqa: E402 (these import CuPy)
from dezero.kernels import gpu as tuned  # noqa: E402
from dezero.kernels.gpu.launch import Cuda  # noqa: E402


def compile_cuda(source):
    """To PTX for the oldest cards that CUDA 13 serves. Raises with the compiler's log."""
    program = nvrtc.createProgram(source, "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(program, ["-arch=compute_75", "-std=c++17", *loops.OPTIONS])
    except nvrtc.NVRTCError:
        raise SyntaxError(nvrtc.getProgramLog(program)) from None
    finally:
        nvrtc.destroyProgram(program)


def test_bad_source_is_refused():
    with pytest.raises(SyntaxError, match="undefined"):
        compile_cuda("__global__ void f() { g(); }")


def handwritten(kind):
    """Each instance of `kind` that a module of kernels/gpu holds, directly or in a table."""
    names = [f"{tuned.__name__}.{module.name}" for module in pkgutil.iter_modules(tuned.__path__)]
    pending, found = [vars(importlib.import_module(name)) for name in names], {}
    pending = [x for namespace in pending for name, x in namespace.items() if name[:2] != "__"]
    for x in pending:
        if isinstance(x, dict | tuple):
            pending.extend(x.values() if isinstance(x, dict) else x)
        elif isinstance(x, kind):
            found[id(x)] = x
    return list(found.values())


@pytest.mark.parametrize("kernel", handwritten(Cuda), ids=lambda x: x.versions["f"].name)
def test_raw_kernels_compile(kernel):
    for version in kernel.versions.values():
        compile_cuda(version.code)


@pytest.mark.parametrize("kernel", handwritten(cupy.ElementwiseKernel), ids=lambda x: x.name)
def test_elementwise_kernels_compile(kernel):
    inputs = [f"const T {parameter.name}" for parameter in kernel.in_params]
    outputs = [f"T& {parameter.name}" for parameter in kernel.out_params]
    compile_cuda(
        f"""{kernel.preamble}
        template <class T> __device__ void f({", ".join(inputs + outputs)}) {{
            {kernel.operation};
        }}
        extern "C" __global__ void {kernel.name}() {{
            auto narrow = f<float>; auto wide = f<double>;
        }}"""
    )


def generated(monkeypatch, calls):
    """The kernels that the GPU's back end makes of these calls, which run on the host."""
    sources = {}

    def build(program):
        sources.update(executable.plan(program)[2])
        return replay(program)

    monkeypatch.setattr(backend, "build", build)
    monkeypatch.setattr(backend, "has_native", lambda: True)
    for f, args in calls:
        compiled = dezero.compile(f)
        for _ in range(3):
            compiled(*args)
        assert compiled.cache.traces
    return list(sources)


def compile_generated(sources):
    assert sources
    compile_cuda(loops.module_source({source: f"kernel{i}" for i, source in enumerate(sources)}))


@pytest.mark.parametrize("name", MODELS)
def test_generated_training_step_compiles(monkeypatch, name):
    compile_generated(generated(monkeypatch, [make(name, False)[2:]]))


def test_every_expression_compiles_for_every_type_that_it_takes():
    functions = []
    for name, (kinds, expression) in loops.EXPRESSIONS.items():
        for code, ctype in loops.TYPES.items():
            if code[0] in kinds:
                body = f"x[0] = {expression.format('x[1]', 'x[2]', 'x[3]')};"
                functions.append(f"__device__ void {name}_{code}({ctype}* x) {{ {body} }}")
    compile_cuda("\n".join(functions))


def test_generated_rows_of_the_table_compile(monkeypatch):
    """One row in 16, as the compiler takes a minute for all. With a GPU, all of them run."""
    calls = [
        (lambda *inputs, case=case: derivatives(case, 1, *inputs), inputs_of(case, "f"))
        for case in all_cases()[::16]
    ]
    compile_generated(generated(monkeypatch, calls))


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
    assert {"add.at", "RawKernel", "cuda.Stream", "random.seed"} <= dict(uses).keys()
    for name, keywords in uses:
        if name == "cuda.cublas":  # importing it loads cuBLAS, which only a GPU's machine has
            continue
        found = operator.attrgetter(name)(cupy)
        if inspect.isfunction(found):
            inspect.signature(found).bind_partial(**dict.fromkeys(keywords))
        else:  # compiled, and described by its docstring only
            assert all(keyword in found.__doc__ for keyword in keywords), name
