"""Writes a full run into the docs: the chart, and each table between its pair of markers."""

import re
from pathlib import Path

import numpy as np

from benchmarks import report

DOCS = Path(__file__).parent.parent / "docs"
COLORS = {"compiled": "#0b4f8a", "eager": "#3d9be9", "plain": "#b5d9f7", "jax": "#a3a3a3"}


def write(results, size):
    sections = report.sections(results)
    if size == "listed":
        chart(results).savefig(DOCS / "images" / "speed.png", dpi=110)
    else:
        sections = {size: sections["speed"]}
    page = DOCS / "performance.md"
    text = page.read_text("utf-8")
    for name, table in sections.items():
        marked = rf"(<!-- {name} -->).*?(<!-- end -->)"
        text = re.sub(marked, rf"\1\n\n{table}\n\n\2", text, flags=re.S)
    page.write_text(text, "utf-8")


def chart(results):
    """Bars of speed relative to PyTorch, with whiskers at the quartiles."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    axes = figure.subplots()
    for i, (column, color) in enumerate(COLORS.items()):
        ratios = [report.speed(result, column, ["torch"]) for result in results.values()]
        low, middle, high = np.percentile(ratios, [25, 50, 75], axis=1)
        label = "JAX, jitted" if column == "jax" else "DeZero, " + report.TITLES[column].lower()
        bars = axes.bar(
            np.arange(len(results)) + 0.21 * (i - 1.5),
            middle - 1,
            width=0.2,
            bottom=1,
            color=color,
            label=label.replace("`", ""),
            yerr=[middle - low, high - middle],
            error_kw={"elinewidth": 0.7},
        )
        axes.bar_label(bars, [f"{r:.1f}" if r < 10 else f"{r:.0f}" for r in middle], size=8)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_yscale("log")
    axes.margins(y=0.08)
    axes.yaxis.set_major_formatter("{x:g}×")
    axes.set_xticks(range(len(results)), results)
    axes.set(title="Speed of a training step on a CPU", ylabel="relative to PyTorch eager")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure
