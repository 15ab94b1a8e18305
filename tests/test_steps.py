"""Every step of the tutorial, each of which checks its own result."""

import ast
import gc
import re
import runpy
import tracemalloc
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
STEPS = sorted(ROOT.glob("steps/step*.py"))
every_step = pytest.mark.parametrize("step", STEPS, ids=lambda step: step.stem)


@every_step
def test_runs_from_any_folder(step, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    try:
        runpy.run_path(str(step), run_name="__main__")
    finally:  # Steps are whole programs, and leave these as they like.
        gc.enable()
        tracemalloc.stop()
        plt.close("all")
    assert capsys.readouterr().out.strip()


@every_step
def test_explains_and_checks_itself(step):
    number, tree = int(step.stem[4:]), ast.parse(step.read_text("utf-8"))
    assert ast.get_docstring(tree).startswith(f"Step {number}: ")
    assert any(isinstance(node, ast.Assert) for node in ast.walk(tree))
    imports = [ast.unparse(n) for n in tree.body if isinstance(n, ast.Import | ast.ImportFrom)]
    assert any("dezero" in line for line in imports) == (number > 22)
    assert f"({step.name})" in (step.parent / "README.md").read_text("utf-8")


def test_no_step_is_missing():
    listed = re.findall(r"\(step(\d+)\.py\)", (ROOT / "steps/README.md").read_text("utf-8"))
    assert {*map(int, listed), *range(1, 68)} == {int(step.stem[4:]) for step in STEPS}
