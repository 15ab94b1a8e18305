"""What happens when native code cannot load, and what `show_config` says."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import dezero

SCRIPT = """
import numpy as np, dezero, dezero.functions as F
x, f = np.ones((300, 300), np.float32), dezero.compile(lambda x: F.relu(x @ x).sum())
print([float(f(x).data) for _ in range(3)][-1], F.softmax(x).shape)
dezero.show_config()
"""
NO_EXECUTABLE_MEMORY = """
import llvmlite.binding
def refuse():
    raise OSError("no executable memory")
llvmlite.binding.check_jit_execution = refuse
"""


@pytest.mark.parametrize(
    ("start", "cause", "warnings"),
    [
        ("import sys; sys.modules['llvmlite'] = None", "not installed", 0),
        ("import sys; sys.modules['llvmlite.binding'] = None", "llvmlite.binding", 1),
        (NO_EXECUTABLE_MEMORY, "OSError: no executable memory", 1),
    ],
    ids=["not installed", "broken", "forbidden"],
)
def test_numpy_carries_on(start, cause, warnings):
    command = [sys.executable, "-W", "always", "-c", start + SCRIPT]
    options = {"cwd": Path(dezero.__file__).parents[1], "env": os.environ | {"DEZERO_FAST": "1"}}
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.stdout.startswith("27000000.0 (300, 300)\nback end: NumPy"), done.stderr
    assert cause in done.stdout
    assert done.stderr.count("Warning") == done.stderr.count(cause) == warnings


def test_show_config(capsys, monkeypatch, threads):
    library = pytest.importorskip("dezero.codegen.cpu.library")
    threads(7)
    for fast, expected in [
        ("1", ["llvmlite", f"instruction set: {library.INSTRUCTION_SET}", "threads: 7"]),
        ("0", ["back end: NumPy (DEZERO_FAST=0)"]),
    ]:
        monkeypatch.setenv("DEZERO_FAST", fast)
        dezero.show_config()
        printed = capsys.readouterr().out
        assert all(text in printed for text in expected)
