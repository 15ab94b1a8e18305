"""The package as a whole: its layering, what it loads, and how it installs."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

SMALL_SCRIPT = """
import sys
import numpy as np
import dezero

model = dezero.models.MLP((10, 3))
optimizer = dezero.optimizers.Adam().setup(model)
dezero.functions.softmax_cross_entropy(model(np.ones((30, 2))), np.zeros(30, int)).backward()
optimizer.update()
"""


def python(*args, **options):
    done = subprocess.run([sys.executable, *args], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_imports_point_one_way():
    pytest.importorskip("importlinter")
    check = "from importlinter.cli import lint_imports; exit(lint_imports(no_cache=True))"
    assert "0 broken" in python("-c", check, cwd=ROOT)


def test_a_small_script_loads_nothing_heavy():
    loaded = python("-c", SMALL_SCRIPT + "print(*sys.modules)", cwd=ROOT).split()
    heavy = {"llvmlite", "cupy", "PIL", "matplotlib", "mpi4py", "scipy", "torch", "pooch"}
    assert not heavy.intersection(loaded)


def test_the_wheel_works_outside_the_checkout(tmp_path):
    pytest.importorskip("build")
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT / "dezero", source / "dezero", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    modules = {path.relative_to(source) for path in source.glob("dezero/**/*") if path.is_file()}
    assert not [module for module in modules if not (site / module).exists()]
    environment = {**os.environ, "PYTHONPATH": str(site)}
    used = python("-c", SMALL_SCRIPT + "print(dezero.__file__)", cwd=tmp_path, env=environment)
    assert Path(used.strip()).is_relative_to(site)


def test_only_the_dtype_policy_reads_a_dtypes_kind():
    """bfloat16 is of kind "V". Code generators are exempt: they turn dtypes into machine types."""
    exempt = ("dtypes.py", "codegen/", "kernels/gpu/")
    pattern = re.compile(r"dtype\S*\.(kind|char)\b|issubdtype|np\.float16")
    assert pattern.search('x.dtype.kind == "f"') and pattern.search("np.dtype(t).char")
    found = [
        f"{path}: {line.strip()}"
        for path in (ROOT / "dezero").rglob("*.py")
        if not path.relative_to(ROOT / "dezero").as_posix().startswith(exempt)
        for line in path.read_text(encoding="utf-8").splitlines()
        if pattern.search(line)
    ]
    assert not found, "ask dezero.dtypes instead"


@pytest.mark.parametrize(
    "first_use", ["from dezero import *; fit", "dezero.models.MLP((2,)).summary(np.ones((1, 3)))"]
)
def test_what_loads_on_demand_is_there_at_first_use(first_use):
    script = (
        f"import sys, dezero, numpy as np; print('dezero.compiler' in sys.modules); {first_use}"
    )
    assert python("-c", script, cwd=ROOT).startswith("False")
