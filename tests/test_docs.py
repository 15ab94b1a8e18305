"""Runs the Python blocks of each page in order, as one script in an empty folder.

A block that cannot run everywhere follows a line such as `<!-- needs: gpu -->`. Those that need
the network run with `-m published`; those for MPI run as one rank. A block may also need one of
the PACKAGES, and then runs if that is installed.
"""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from dezero import cuda

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^(?:<!-- needs: (\w+) -->\n+)?```python\n(.*?)^```", re.M | re.S)
PACKAGES = ("einops", "onnxruntime", "pandas")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def pages(need=None):
    blocks = {page: BLOCK.findall(page.read_text("utf-8")) for page in PAGES}
    chosen = [p for p in PAGES if any(need in (None, needs) for needs, _ in blocks[p])]
    return pytest.mark.parametrize("blocks", [pytest.param(blocks[p], id=p.name) for p in chosen])


def run(blocks, folder, *available):
    available = {"", "mpi", *available, *["gpu"] * cuda.gpu_enable, *filter(find_spec, PACKAGES)}
    for needs, code in blocks:
        assert needs in ("", "gpu", "mpi", "network", *PACKAGES)
        compile(code, "a block", "exec")
    script = folder / "page.py"
    script.write_text("\n".join(code for needs, code in blocks if needs in available), "utf-8")
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "MPLBACKEND": "Agg"}
    done = subprocess.run(
        [sys.executable, script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pages()
def test_page(blocks, tmp_path):
    run(blocks, tmp_path)


@pytest.mark.published
@pages("network")
def test_page_with_downloads(blocks, tmp_path):
    run(blocks, tmp_path, "network")


@pytest.mark.parametrize("page", [*PAGES, *ROOT.glob("steps/*.md")], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert not [target for target in targets if not (page.parent / target).exists()]
