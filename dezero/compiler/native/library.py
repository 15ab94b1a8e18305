"""Compiles a module for this processor, and loads it."""

import contextlib

import llvmlite
from llvmlite import binding, ir

from dezero.compiler.native.cache import cached

binding.initialize_native_target()
binding.initialize_native_asmprinter()

_CPU, _FEATURES = binding.get_host_cpu_name(), ""
with contextlib.suppress(RuntimeError):  # LLVM cannot ask every system
    _FEATURES = binding.get_host_cpu_features().flatten()

VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES.split(",") else 16
REGISTERS = 16 if "sse2" in _FEATURES and VECTOR_BYTES < 64 else 32


def _machine() -> binding.TargetMachine:
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(cpu=_CPU, features=_FEATURES, opt=2, jit=True)


def _object_code(text: str) -> bytes:
    machine, module = _machine(), binding.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


class Library:
    """The functions of a module as machine code, which lives as long as this object."""

    def __init__(self, module: ir.Module) -> None:
        text = str(module)
        host = f"{llvmlite.__version__} {binding.get_process_triple()} {_CPU} {_FEATURES}"
        code = cached(f"{host}\n{text}", lambda: _object_code(text))
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))
