"""Times the workloads beside their peers, in interleaved rounds. Run it on an idle machine."""

import argparse
import json
import os
import subprocess
import sys
import time
import timeit
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import publish, report
from benchmarks.frameworks import COLUMNS, OURS
from benchmarks.workloads import WORKLOADS

LOSS_TOLERANCE = 1e-3


def start(column, workload, size, gpu, **variables):
    device = "gpu" if gpu else "cpu"
    command = [sys.executable, "-m", "benchmarks.worker", column, workload, size, device]
    environment = {**os.environ, **dict(COLUMNS[column].environment), **variables}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    return subprocess.Popen(command, env=environment, **pipes)


def answer(worker):
    line = worker.stdout.readline()
    if not line:
        sys.exit(f"this worker failed: {' '.join(worker.args)}")
    return json.loads(line)


def ask(worker, request=""):
    print(request, file=worker.stdin)
    return answer(worker)


def columns_of(workload, args):
    return [column for column in args.columns if column in OURS + WORKLOADS[workload].peers]


def measure_startup(workload, size, args):
    """For each column: the seconds of its first steps, and for DeZero also with empty caches."""

    def first_steps(column, **variables):
        with start(column, workload, size, args.gpu, **variables) as worker:
            answer(worker)
            return ask(worker)["startup"]

    results = {}
    for column in columns_of(workload, args):
        if column in ("eager", "compiled"):
            with TemporaryDirectory() as home:
                cold = first_steps(column, DEZERO_HOME=home)
                results[column] = {"cold": cold, "warm": first_steps(column, DEZERO_HOME=home)}
        else:
            results[column] = {"warm": first_steps(column)}
    return results


def gemm_rate():
    """Multiplications per second in NumPy's product of two large float32 matrices."""
    a = np.ones((1536, 1536), np.float32)
    return len(a) ** 3 / min(timeit.repeat(lambda: a @ a, number=1, repeat=3))


def measure(name, size, args):
    """For each column: its memory, and its time per step in each round."""
    workload = WORKLOADS[name]
    with_gemm = name in report.MOSTLY_PRODUCTS and size == "listed" and not args.gpu
    with ExitStack() as stack:
        # They import and compile side by side, since nothing is timed yet.
        workers = {
            column: stack.enter_context(start(column, name, size, args.gpu))
            for column in columns_of(name, args)
        }
        for worker in workers.values():
            answer(worker)
        losses = {column: ask(worker)["losses"] for column, worker in workers.items()}
        expected = losses.get("torch", next(iter(losses.values())))
        for column in workers:
            np.testing.assert_allclose(losses[column], expected, LOSS_TOLERANCE, err_msg=column)
        results, rates = {column: {"rounds": []} for column in workers}, []
        for _ in range(args.rounds):
            if with_gemm:
                rates.append(gemm_rate())
            for column, worker in workers.items():
                latest = ask(worker, args.seconds)
                results[column]["rounds"].append(latest.pop("ms"))
                results[column].update(latest)
        for worker in workers.values():  # so that they also end side by side
            worker.stdin.close()
    if rates:
        needed = workload.module.multiplications(**workload.sizes[size])
        for result in results.values():
            result["gemm_share"] = np.median(1000 * needed / np.multiply(result["rounds"], rates))
            result["gflops"] = 2e-9 * np.median(rates)
    return results


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"by default all: {', '.join(WORKLOADS)}")
    parser.add_argument("--columns", nargs="+", choices=COLUMNS, help="by default all")
    parser.add_argument("--without", nargs="+", choices=COLUMNS, default=[], help="columns to skip")
    sizes = ["listed", "nearby", "large"]
    parser.add_argument("--size", nargs="+", choices=sizes, default=["listed"])
    parser.add_argument("--rounds", type=int, default=15, help="0 skips the speed and the memory")
    parser.add_argument("--seconds", type=float, default=0.25, help="for each column in a round")
    parser.add_argument("--gpu", action="store_true", help="beside PyTorch on the same card")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the measurements")
    parser.add_argument("--cold", action="store_true", help="also time the start of a process")
    parser.add_argument("--docs", action="store_true", help="update the docs' tables and chart")
    args = parser.parse_args()
    if args.docs and (args.gpu or "large" in args.size):
        parser.error("--docs takes the listed and nearby sizes on the CPU")
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")
    chosen = args.columns or (["eager", "compiled", "torch"] if args.gpu else COLUMNS)
    args.columns = [column for column in chosen if column not in args.without]
    return args


def main():
    args = arguments()
    jobs = [(size, size, measure) for size in args.size if args.rounds > 0]
    if args.cold:
        jobs.append(("startup", args.size[0], measure_startup))
    results, began = {}, time.perf_counter()
    for part, size, job in jobs:
        for name in args.workloads or WORKLOADS:
            if size in WORKLOADS[name].sizes and columns_of(name, args):
                print(f"{time.perf_counter() - began:4.0f} s: {name}, {part}", file=sys.stderr)
                results.setdefault(part, {})[name] = job(name, size, args)
                if args.docs:  # An interrupted run keeps what it has measured.
                    publish.record(results)
    print("\n\n".join(f"{name}\n\n{text}" for name, text in report.sections(results).items()))
    if args.docs:
        publish.write()
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
