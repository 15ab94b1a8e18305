"""Turns the measurements of run.py into Markdown tables."""

import numpy as np

TITLES = {
    "eager": "Eager",
    "plain": "Eager without `fast`",
    "compiled": "Compiled",
    "torch": "PyTorch",
    "jax": "JAX",
}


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


def tables(results):
    columns = list(next(iter(results.values())))

    def by_column(cell):
        return {TITLES[c]: lambda result, c=c: cell(result[c]) for c in columns}

    times = by_column(lambda r: f"{np.median(r['rounds']):.3g}")
    if {"eager", "torch"} <= set(columns):
        times["Eager over PyTorch"] = lambda r: spread(speed(r, "eager", ["torch"]))
    if "compiled" in columns and {"torch", "jax"} & set(columns):
        times["Compiled over the faster peer"] = lambda r: spread(
            speed(r, "compiled", ["torch", "jax"])
        )
    memory = by_column(lambda r: f"{r['memory']:.0f} ({r['process']:.0f})")
    startup = by_column(lambda r: f"{r['startup']:.2f}")
    parts = {"ms per step": times, "Peak MB (whole process)": memory, "First 5 steps, s": startup}
    return "\n\n".join(table(corner, results, cells) for corner, cells in parts.items())
