"""Turns the measurements of run.py into Markdown tables.

Measurements are nested by part (a size, or "startup"), then by workload, then by column.
"""

import numpy as np

from benchmarks.frameworks import COLUMNS, OURS
from benchmarks.workloads import WORKLOADS

MOSTLY_PRODUCTS = ("mlp_wide", "cnn", "gpt", "gpt_train")


def best_peer(result):
    """The peer with the least median time, or None if no peer ran."""
    peers = [column for column in result if column not in OURS]
    return min(peers, key=lambda peer: np.median(result[peer]["rounds"]), default=None)


def speedup(result, column, peer):
    """The quartiles, over the rounds, of how many times as fast `column` is as `peer`."""
    return np.percentile(np.divide(result[peer]["rounds"], result[column]["rounds"]), [25, 50, 75])


def ratio(result, column, peer):
    if column not in result or peer not in result:
        return ""
    return spread(np.divide(result[peer]["rounds"], result[column]["rounds"]))


def spread(ratios):
    """The median, with the quartiles."""
    low, middle, high = np.percentile(ratios, [25, 50, 75])
    return f"{middle:.2f}× ({low:.2f}–{high:.2f})"


def table(corner, results, cell, more=None):
    """A row for each workload, with `cell` of each column's result, then the columns `more`."""
    cells = {
        COLUMNS[name].title: lambda result, name=name: cell(result[name]) if name in result else ""
        for name in COLUMNS
    }
    rows = {name: results[name] for name in WORKLOADS if name in results}
    return grid(corner, rows, cells | (more or {}))


def grid(corner, rows, cells):
    """A table of `cells[title](rows[name])`, without the columns that are empty."""
    columns = [[corner, "---", *rows]]
    for title, text_of in cells.items():
        texts = list(map(text_of, rows.values()))
        if any(texts):
            columns.append([title, "---", *texts])
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))


def three_digits(x):
    return np.format_float_positional(x, 3, fractional=False, trim="-")


def speed_table(results):
    ratios = {
        "Eager over PyTorch": lambda r: ratio(r, "eager", "torch"),
        "Compiled over the best peer": lambda r: ratio(r, "compiled", best_peer(r)),
    }
    return table("ms per step", results, lambda r: three_digits(np.median(r["rounds"])), ratios)


def memory_table(results):
    corner = "Peak MB (whole process)"
    return table(corner, results, lambda r: f"{r['memory']:.0f} ({r['process']:.0f})")


def gemm_table(results):
    rate = {"GEMM, GFLOP/s": lambda r: f"{next(iter(r.values()))['gflops']:.0f}"}
    return table("Share of the GEMM rate", results, lambda r: f"{r['gemm_share']:.0%}", rate)


def startup_table(results):
    def seconds(r):
        return f"{r['warm']:.2f}" + (f" ({r['cold']:.1f})" if "cold" in r else "")

    return table("First 5 steps, s (empty caches)", results, seconds)


def sections(results):
    """The tables by name: one of speed for each size, then gemm, memory and startup."""
    sizes = [size for size in ("listed", "nearby", "large") if size in results]
    tables = {size: speed_table(results[size]) for size in sizes}
    if listed := results.get("listed"):
        if rated := {name: r for name, r in listed.items() if "gflops" in next(iter(r.values()))}:
            tables["gemm"] = gemm_table(rated)
        tables["memory"] = memory_table(listed)
    if "startup" in results:
        tables["startup"] = startup_table(results["startup"])
    return tables
