"""Keeps the latest measurements in results.json, and writes the docs' tables and chart from it."""

import json
import platform
import re
import textwrap
from importlib.metadata import version
from pathlib import Path

import numpy as np

from benchmarks import report
from benchmarks.frameworks import COLUMNS, cores
from benchmarks.workloads import WORKLOADS

RESULTS = Path(__file__).with_name("results.json")
DOCS = Path(__file__).parent.parent / "docs"
PACKAGES = {
    "numpy": "NumPy", "llvmlite": "llvmlite",
    "torch": "PyTorch", "jax": "JAX", "onnxruntime": "ONNX Runtime",
}  # fmt: skip


def processor():
    if platform.system() != "Linux":
        return platform.processor()
    facts = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", facts)
    vectors = "AVX-512" if "avx512f" in facts else "AVX2" if "avx2" in facts else platform.machine()
    return f"{name[1] if name else 'a processor'} ({vectors})"


def machine():
    packages = ", ".join(f"{title} {version(name)}" for name, title in PACKAGES.items())
    return (
        f"Measured on {cores()} cores of {processor()} under {platform.system()}, "
        f"with Python {platform.python_version()}, {packages}."
    )


def record(results):
    """Replace the rows that `results` has. Rows from another machine or other versions go."""
    kept = json.loads(RESULTS.read_text("utf-8")) if RESULTS.exists() else {}
    if kept.get("machine") != machine():
        kept = {"machine": machine()}
    for part, rows in results.items():
        kept.setdefault(part, {}).update(rows)
    short = json.loads(json.dumps(kept), parse_float=lambda text: float(f"{float(text):.4g}"))
    RESULTS.write_text(json.dumps(short) + "\n", "utf-8")


def write():
    """Each section of the page goes between its pair of markers."""
    results = json.loads(RESULTS.read_text("utf-8"))
    sections = {"machine": textwrap.fill(results["machine"], 100), **report.sections(results)}

    def section(match):
        text = sections.get(match[1], "Not measured on this machine.")
        return f"<!-- {match[1]} -->\n\n{text}\n\n<!-- end -->"

    page = DOCS / "performance.md"
    marked = r"<!-- (\w+) -->.*?<!-- end -->"
    page.write_text(re.sub(marked, section, page.read_text("utf-8"), flags=re.S), "utf-8")
    listed = results.get("listed", {})
    needed = {"eager", "compiled", "torch"}
    if drawn := {name: listed[name] for name in WORKLOADS if needed <= set(listed.get(name, ()))}:
        chart(drawn).savefig(DOCS / "images" / "speed.png", dpi=110)


def chart(results):
    """Bars of speed relative to PyTorch, with whiskers at the quartiles."""
    from matplotlib.figure import Figure

    peers = [report.best_peer(result) for result in results.values()]
    series = [
        ("DeZero, compiled", "#0b4f8a", ["compiled"] * len(results)),
        ("DeZero, eager", "#3d9be9", ["eager"] * len(results)),
        ("The best peer", "#a3a3a3", peers),
    ]
    figure = Figure(figsize=(8, 1.2 + 0.5 * len(results)), layout="constrained")
    axes = figure.subplots()
    for i, (label, color, columns) in enumerate(series):
        pairs = zip(results.values(), columns, strict=True)
        low, middle, high = np.transpose([report.speedup(r, c, "torch") for r, c in pairs])
        bars = axes.barh(
            np.arange(len(results)) + 0.28 * (i - 1),
            middle - 1,
            height=0.26,
            left=1,
            color=color,
            label=label,
            xerr=[middle - low, high - middle],
            error_kw={"elinewidth": 0.7},
        )
        texts = [f"{r:.1f}" if r < 10 else f"{r:.0f}" for r in middle]
        if columns is peers:
            titles = [COLUMNS[peer].title.strip("`") for peer in peers]
            texts = [f"{text} {title}" for text, title in zip(texts, titles, strict=True)]
        axes.bar_label(bars, texts, size=8, padding=2)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.use_sticky_edges = False
    axes.margins(x=0.08, y=0.02)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_yticks(range(len(results)), results)
    axes.invert_yaxis()
    axes.set(title="Speed of a step on a CPU", xlabel="relative to PyTorch eager")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    return figure
