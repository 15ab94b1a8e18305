"""Times the workloads beside PyTorch and JAX, in interleaved rounds. Run it on an idle machine."""

import argparse
import json
import os
import subprocess
import sys
from statistics import median

import numpy as np

from benchmarks.workloads import WORKLOADS

COLUMNS = {
    "DeZero": ("dezero", {}),
    "DeZero without `fast`": ("dezero", {"DEZERO_FAST": "0"}),
    "PyTorch": ("torch", {}),
    "JAX": ("jax", {}),
}


def run_once(column, workload, seconds):
    framework, environment = COLUMNS[column]
    command = [sys.executable, "-m", "benchmarks.worker", framework, workload, str(seconds)]
    output = subprocess.check_output(command, env={**os.environ, **environment}, text=True)
    return json.loads(output)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.5)
    args = parser.parse_args()

    print(f"| ms per step | {' | '.join(COLUMNS)} | Speed relative to PyTorch (range) |")
    print("|---" * (len(COLUMNS) + 2) + "|")
    for workload in args.workloads:
        rounds = [
            {column: run_once(column, workload, args.seconds) for column in COLUMNS}
            for _ in range(args.rounds)
        ]
        for column, result in rounds[0].items():
            expected = rounds[0]["PyTorch"]["losses"]
            np.testing.assert_allclose(result["losses"], expected, rtol=1e-3, err_msg=column)
        times = [f"{median(r[column]['ms'] for r in rounds):.3g}" for column in COLUMNS]
        ratios = [r["PyTorch"]["ms"] / r["DeZero"]["ms"] for r in rounds]
        speed = f"{median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"| {workload} | {' | '.join(times)} | {speed} |", flush=True)


if __name__ == "__main__":
    main()
