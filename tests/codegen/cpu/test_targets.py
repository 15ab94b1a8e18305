"""The code for other processors and systems: its results here, and the symbols it needs there.

Run as a program, this file checks the instruction set that `DEZERO_ISA` names.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from llvmlite import binding

import dezero
import dezero.functions as F
from dezero.codegen.cpu import library

TARGETS = {
    "AVX-512": ("x86_64-pc-windows-msvc-elf", "skylake-avx512"),
    "NEON": ("arm64-apple-macosx11.0.0", "apple-m1"),
}
# What Python, the system's C library or `dezero.codegen.cpu` supplies.
AVAILABLE = r"Py\w+|dezero_\w+|mem(cpy|move|set)|bzero|sched_yield|SwitchToThread|__chkstk"
AVAILABLE += "|memset_pattern16"  # of macOS


def missing_symbols(emit, quick, triple, cpu):
    target = binding.Target.from_triple(triple)
    machine = target.create_target_machine(cpu=cpu, opt=2, jit=True)
    text = machine.emit_assembly(library._optimized(emit, machine, quick))
    if "apple" in triple:
        used = set(re.findall(r"\s_([\w.]+)(?:@|$)", text, re.MULTILINE))
        defined = re.findall(r"^(?:\.zerofill \w+,\w+,)?_([\w.]+)[:,]", text, re.MULTILINE)
    else:
        used = set(re.findall(r"(?:\$|callq\s+|jmp\s+)([A-Za-z_][\w.]*)", text))
        defined = re.findall(r"^([\w.]+):", text, re.MULTILINE)
    return {name for name in used.difference(defined) if not re.fullmatch(AVAILABLE, name)}


def network(image, kernel, W):
    x = F.conv2d(image, kernel, pad=1).reshape(2, 24, -1)
    x = F.linear(F.scaled_dot_product_attention(x, x, x, causal=True), W)
    return F.softmax(x.astype(np.float16)).data


def main():
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    object_code, target = library._object_code, TARGETS[library.INSTRUCTION_SET]

    def checked(*module):
        print("missing:", *missing_symbols(*module, *target))
        return object_code(*module)

    library._object_code = checked
    shapes = (2, 19, 33, 33), (24, 19, 3, 3), (33 * 33, 701)
    inputs = [np.random.randn(*shape).astype(np.float32) / 4 for shape in shapes]
    native = network(*inputs)
    dezero.kernels.dispatch.load_tuned = lambda device: False
    np.testing.assert_allclose(native, network(*inputs), 0.05, 1e-4)


@pytest.mark.parametrize("name", TARGETS)
def test_other_instruction_sets(name, tmp_path):
    variables = {"DEZERO_ISA": name, "DEZERO_HOME": str(tmp_path), "DEZERO_FAST": "1"}
    command, root = [sys.executable, "-m", __name__], Path(dezero.__file__).parents[1]
    output = subprocess.check_output(command, cwd=root, env=os.environ | variables, text=True)
    assert set(output.splitlines()) == {"missing:"}


def test_a_missing_symbol_would_be_noticed():
    def emit(module):
        signature = library.ir.FunctionType(half := library.ir.HalfType(), [half])
        code = library.ir.IRBuilder(
            library.ir.Function(module, signature, "f").append_basic_block()
        )
        code.ret(code.frem(half(3), *code.function.args))

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    for target in TARGETS.values():
        assert missing_symbols(emit, True, *target) & {"fmod", "fmodf"}


if __name__ == "__main__":
    main()
