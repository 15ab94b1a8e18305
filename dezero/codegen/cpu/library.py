"""Compiles a module for this processor, and loads it.

Attributes:
    VECTOR_BYTES, REGISTERS: The size and the number of the vector registers to write code for.
"""

import contextlib
import ctypes
import hashlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import llvmlite
import numpy as np
from llvmlite import binding, ir

from dezero.codegen.cpu.cache import cached

Emit = Callable[[ir.Module], None]

INSTRUCTION_SETS = {"AVX-512": (64, 32), "AVX2": (32, 16), "SSE2": (16, 16), "NEON": (16, 32)}

binding.check_jit_execution()
binding.initialize_native_target()
binding.initialize_native_asmprinter()
if sys.platform == "win32":  # a function with a large stack frame calls this
    binding.add_symbol(
        "__chkstk", ctypes.cast(ctypes.windll.ntdll["__chkstk"], ctypes.c_void_p).value
    )

_TRIPLE, _CPU, _FEATURES = binding.get_process_triple(), binding.get_host_cpu_name(), ""
with contextlib.suppress(RuntimeError):  # LLVM cannot ask every system
    _FEATURES = binding.get_host_cpu_features().flatten()


def _instruction_set() -> str:
    """The processor's, unless `DEZERO_ISA` names another.

    That changes only the shape of the code. LLVM splits vectors that are too wide for the
    processor, so any machine can test the code of any other.
    """
    if name := os.environ.get("DEZERO_ISA", "").upper().replace("AVX512", "AVX-512"):
        if name not in INSTRUCTION_SETS:
            raise ValueError(f"DEZERO_ISA is {name}, and must be one of {list(INSTRUCTION_SETS)}")
        return name
    by_feature = {"+avx512f": "AVX-512", "+avx2": "AVX2", "+sse2": "SSE2"}
    return next((by_feature[f] for f in by_feature if f in _FEATURES.split(",")), "NEON")


def _source_hash() -> str:
    """Of all the source that shapes generated code."""
    package = Path(__file__).parents[2]
    files = [
        file for part in ("codegen", "ir", "kernels") for file in package.glob(f"{part}/**/*.py")
    ]
    files.append(package / "dtypes.py")
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(files)))).hexdigest()


INSTRUCTION_SET = _instruction_set()
VECTOR_BYTES, REGISTERS = INSTRUCTION_SETS[INSTRUCTION_SET]
_SOURCE = _source_hash()

# A fork waits for this lock, or the child could inherit llvmlite's own lock in the closed state.
_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling.release,
    )


def describe() -> dict[str, str]:
    """Lines for `show_config`."""
    llvm = ".".join(map(str, binding.llvm_version_info))
    return {
        "back end": f"native code from llvmlite {llvmlite.__version__} (LLVM {llvm})",
        "instruction set": f"{INSTRUCTION_SET} ({8 * VECTOR_BYTES}-bit vectors) on {_CPU}",
    }


def _machine() -> binding.TargetMachine:
    target = binding.Target.from_triple(_TRIPLE)
    return target.create_target_machine(cpu=_CPU, features=_FEATURES, opt=2, jit=True)


def _optimized(emit: Emit, machine: binding.TargetMachine, quick: bool) -> binding.ModuleRef:
    emit(source := ir.Module())
    module = binding.parse_assembly(str(source))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    builder = binding.create_pass_builder(machine, options)
    if quick:
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_loop_rotate_pass()
    else:
        passes = builder.getModulePassManager()
    passes.run(module, builder)
    module.verify()  # an exception, where the next stage would abort the process
    return module


def _object_code(emit: Emit, quick: bool) -> bytes:
    machine = _machine()
    return bytes(machine.emit_object(_optimized(emit, machine, quick)))


@contextlib.contextmanager
def _ctrl_c_put_off() -> Iterator[None]:
    """An exception between two lines of llvmlite can make it free an object twice."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    received = []
    try:
        signal.signal(signal.SIGINT, lambda *arguments: received.append(arguments))
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(*received[0])


class Library:
    """The functions that `emit` adds to a module, as machine code that lives as long as this.

    `description` must tell apart all modules that this package's source can emit. `quick`
    runs only a few of LLVM's passes, which is enough for loops that were arranged by hand.
    """

    def __init__(self, description: str, emit: Emit, quick: bool = False) -> None:
        versions = (llvmlite.__version__, np.__version__, sys.version, _SOURCE)
        target = (_TRIPLE, _CPU, _FEATURES, INSTRUCTION_SET)
        with _ctrl_c_put_off(), _compiling:
            code = cached(f"{versions} {target} {description}", lambda: _object_code(emit, quick))
            self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())
            self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_global_value_address(name))
