"""Compiles a module for this processor, and loads it."""

import contextlib
import hashlib
import sys
from collections.abc import Callable
from importlib import resources

import llvmlite
from llvmlite import binding, ir

from dezero.compiler.native.cache import cached

binding.initialize_native_target()
binding.initialize_native_asmprinter()

_CPU, _FEATURES = binding.get_host_cpu_name(), ""
with contextlib.suppress(RuntimeError):  # LLVM cannot ask every system
    _FEATURES = binding.get_host_cpu_features().flatten()

_FILES = [file for file in resources.files(__package__).iterdir() if file.is_file()]
_SOURCE = sorted(hashlib.sha256(file.read_bytes()).hexdigest() for file in _FILES)

VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES.split(",") else 16
REGISTERS = 16 if "sse2" in _FEATURES and VECTOR_BYTES < 64 else 32


def _machine() -> binding.TargetMachine:
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(cpu=_CPU, features=_FEATURES, opt=2, jit=True)


def _object_code(emit: Callable[[ir.Module], None]) -> bytes:
    emit(source := ir.Module())
    machine, module = _machine(), binding.parse_assembly(str(source))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


class Library:
    """The functions that `emit` adds to a module, as machine code that lives as long as this.

    `description` must tell apart all modules that this package's source can emit.
    """

    def __init__(self, description: str, emit: Callable[[ir.Module], None]) -> None:
        host = (llvmlite.__version__, sys.version, binding.get_process_triple(), _CPU, _FEATURES)
        code = cached(f"{host} {_SOURCE} {description}", lambda: _object_code(emit))
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))
