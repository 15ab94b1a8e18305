"""Turns the measurements of run.py into Markdown tables."""

import numpy as np

TITLES = {
    "eager": "Eager",
    "plain": "Eager without `fast`",
    "compiled": "Compiled",
    "torch": "PyTorch",
    "jax": "JAX",
}

LARGE = ("mlp_wide", "cnn", "gpt")  # whose time is mostly matrix products


def speed(result, column, peers):
    """By round: how many times as fast `column` is as whichever peer has the best median."""
    peer = min((result[p]["rounds"] for p in peers if p in result), key=np.median)
    return np.divide(peer, result[column]["rounds"])


def spread(ratios):
    low, middle, high = np.percentile(ratios, [25, 50, 75])
    return f"{middle:.2f}× ({low:.2f}–{high:.2f})"


def table(corner, results, cells):
    """A row for each workload. `cells` maps each heading to a function of one workload's result."""
    rows = [[corner, *cells], ["---"] * (len(cells) + 1)]
    rows += [[name, *[cell(result) for cell in cells.values()]] for name, result in results.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def sections(results):
    """The tables by name: speed, memory, startup and, with a large workload on a CPU, gemm."""
    columns = list(next(iter(results.values())))

    def by_column(cell):
        return {TITLES[c]: lambda result, c=c: cell(result[c]) for c in columns}

    def startup(r):
        return f"{r['startup']:.2f}" + (f" ({r['cold']:.1f})" if "cold" in r else "")

    times = by_column(lambda r: f"{np.median(r['rounds']):.3g}")
    if {"eager", "torch"} <= set(columns):
        times["Eager over PyTorch"] = lambda r: spread(speed(r, "eager", ["torch"]))
    if "compiled" in columns and {"torch", "jax"} & set(columns):
        times["Compiled over the faster peer"] = lambda r: spread(
            speed(r, "compiled", ["torch", "jax"])
        )
    memory = by_column(lambda r: f"{r['memory']:.0f} ({r['process']:.0f})")
    made = {
        "speed": table("ms per step", results, times),
        "memory": table("Peak MB (whole process)", results, memory),
        "startup": table("First 5 steps, s (empty caches)", results, by_column(startup)),
    }
    if large := {name: r for name, r in results.items() if "gemm_share" in r[columns[0]]}:
        shares = by_column(lambda r: f"{r['gemm_share']:.0%}")
        shares["GEMM, GFLOP/s"] = lambda r: f"{r[columns[0]]['gflops']:.0f}"
        made["gemm"] = table("Share of the GEMM rate", large, shares)
    return made


def tables(results):
    return "\n\n".join(sections(results).values())
