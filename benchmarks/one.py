"""Times or profiles one workload in this process: a quick look while you tune a kernel.

    python -m benchmarks.one resnet_train compiled
    python -m benchmarks.one gpt eager --profile

To compare frameworks, use benchmarks.run, which gives each a process and lets them take turns.
"""

import argparse
import contextlib
import itertools
import os
import statistics
import time

from benchmarks.frameworks import COLUMNS
from benchmarks.workloads import WORKLOADS

FIRST_STEPS = 3  # which compile, and make the optimizer's state


def profiler(column):
    """DeZero's table of operations. A compiled step is a single call, so it has none."""
    if column not in ("eager", "plain"):
        raise SystemExit("--profile needs the column eager or plain")
    import dezero

    return dezero.profile()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("column", choices=COLUMNS)
    parser.add_argument("--size", choices=["listed", "nearby"], default="listed")
    parser.add_argument("--seconds", type=float, default=1.0, help="0 only fills the disk caches")
    parser.add_argument("--profile", action="store_true", help="print the time of each operation")
    args = parser.parse_args()

    column = COLUMNS[args.column]
    os.environ.update(column.environment)
    watch = profiler(args.column) if args.profile else contextlib.nullcontext()
    workload = WORKLOADS[args.workload]
    step, batches = column.build(workload, *workload.module.make(**workload.sizes[args.size]))
    batches, start = itertools.cycle(batches), time.perf_counter()
    losses = " ".join(f"{float(step(*next(batches))):.6g}" for _ in range(FIRST_STEPS))
    print(f"{args.workload} {args.column}: losses {losses} in {time.perf_counter() - start:.1f} s")

    times, end = [], time.perf_counter() + args.seconds
    with watch as profile:
        while (start := time.perf_counter()) < end:
            float(step(*next(batches)))
            times.append(1000 * (time.perf_counter() - start))
    if times:
        print(f"{statistics.median(times):.4g} ms (least {min(times):.4g}, {len(times)} steps)")
    if args.profile:
        print(profile)


if __name__ == "__main__":
    main()
