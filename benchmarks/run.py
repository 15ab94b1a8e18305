"""Times the workloads beside PyTorch and JAX, in interleaved rounds. Run it on an idle machine."""

import argparse
import json
import os
import subprocess
import sys
import timeit
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import publish, report
from benchmarks.workloads import WORKLOADS

COLUMNS = {  # the framework, its options, its environment
    "eager": ("dezero", {}, {}),
    "plain": ("dezero", {}, {"DEZERO_FAST": "0"}),
    "compiled": ("dezero", {"compiled": True}, {}),
    "torch": ("torch", {}, {}),
    "jax": ("jax", {}, {}),
}


def start(column, workload, args, **extra):
    framework, options, environment = COLUMNS[column]
    options = json.dumps({**options, "gpu": args.gpu})
    command = [sys.executable, "-m", "benchmarks.worker", framework, workload, args.size, options]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    return subprocess.Popen(command, env={**os.environ, **environment, **extra}, **pipes)


def answer(worker):
    line = worker.stdout.readline()
    if not line:
        sys.exit(f"this worker failed: {' '.join(worker.args)}")
    return json.loads(line)


def first_start(column, workload, args):
    """The seconds that the first steps take with empty disk caches."""
    with TemporaryDirectory() as empty:
        caches = {"NUMBA_CACHE_DIR": empty, "DEZERO_HOME": empty}
        with start(column, workload, args, **caches) as worker:
            return answer(worker)["startup"]


def gemm_rate():
    """Multiplications per second in NumPy's product of two large float32 matrices."""
    a = np.ones((1536, 1536), np.float32)
    return len(a) ** 3 / min(timeit.repeat(lambda: a @ a, number=1, repeat=4))


def add_gemm_shares(results, workload, size, rates):
    needed = WORKLOADS[workload].module.multiplications(**WORKLOADS[workload].sizes[size])
    for result in results.values():
        result["gemm_share"] = np.median(1000 * needed / np.multiply(result["rounds"], rates))
        result["gflops"] = 2e-9 * np.median(rates)


def measure(workload, args):
    """For each column: its first losses, start-up time, memory, and time per step by round."""
    with ExitStack() as stack:
        workers, results = {}, {}
        for column in args.columns:
            results[column] = {"rounds": []}
            if args.cold and column in ("eager", "compiled"):
                results[column]["cold"] = first_start(column, workload, args)
                with start(column, workload, args) as worker:  # fills the usual caches
                    answer(worker)
            workers[column] = stack.enter_context(start(column, workload, args))
            results[column].update(answer(workers[column]))
        expected = results.get("torch", results[args.columns[0]])["losses"]
        for column, result in results.items():
            np.testing.assert_allclose(result["losses"], expected, rtol=1e-3, err_msg=column)
        rates = []
        for _ in range(args.rounds):
            if workload in report.LARGE and not args.gpu:
                rates.append(gemm_rate())
            for column, worker in workers.items():
                print(args.seconds, file=worker.stdin)
                latest = answer(worker)
                results[column]["rounds"].append(latest.pop("ms"))
                results[column].update(latest)
    if rates:
        add_gemm_shares(results, workload, args.size, rates)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"by default all: {', '.join(WORKLOADS)}")
    parser.add_argument("--columns", nargs="+", choices=COLUMNS, help="plain is without Numba")
    parser.add_argument("--size", choices=["listed", "nearby", "large"], default="listed")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=0.25, help="for each column in a round")
    parser.add_argument("--gpu", action="store_true", help="beside PyTorch on the same card")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the measurements")
    parser.add_argument("--cold", action="store_true", help="also start with empty disk caches")
    parser.add_argument("--docs", action="store_true", help="rewrite the docs' tables and chart")
    args = parser.parse_args()
    if args.docs and (args.workloads or args.columns or args.gpu or args.size == "large"):
        parser.error("--docs takes all workloads and columns on the CPU")
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")
    args.columns = args.columns or (["eager", "compiled", "torch"] if args.gpu else list(COLUMNS))

    names = [name for name in args.workloads or WORKLOADS if args.size in WORKLOADS[name].sizes]
    results = {}
    for name in names:
        print(f"timing {name}", file=sys.stderr)
        results[name] = measure(name, args)
    print(report.tables(results))
    if args.docs:
        publish.write(results, args.size)
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
