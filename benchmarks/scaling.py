"""How training speeds up with MPI ranks, at one thread each.

    OPENBLAS_NUM_THREADS=1 mpiexec -n 2 python -m benchmarks.scaling

The settings take turns, and each speed-up is the median over rounds of its ratio to one process.
"""

import argparse
import itertools
import os
import time

import numpy as np

from benchmarks.frameworks import dezero_optimizer
from benchmarks.workloads import WORKLOADS
from dezero.distributed import DataParallel, rank, size, total


def trainer(workload, parts, wrap):
    """A function that takes one step on one of `parts` of a batch, and returns its size."""
    weights, batches = workload.module.make(**workload.sizes["listed"])
    model, loss_of = workload.module.in_dezero(weights)
    optimizer = wrap(dezero_optimizer(workload).setup(model))
    own = itertools.cycle([np.array_split(a, parts)[rank() % parts] for a in b] for b in batches)

    def step():
        x, t = next(own)
        model.cleargrads()
        loss_of(x, t).backward()
        optimizer.update()
        return len(x)

    return step


def samples_per_second(step, steps):
    start = time.perf_counter()
    return sum(step() for _ in range(steps)) / (time.perf_counter() - start)


def alone(step, steps):
    """Rank 0's speed while the others sleep. In an ordinary barrier they would spin."""
    from mpi4py import MPI

    speed = samples_per_second(step, steps) if rank() == 0 else 0
    barrier = MPI.COMM_WORLD.Ibarrier()
    while not barrier.Test():
        time.sleep(0.01)
    return total(speed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="cnn", choices=["cnn", "mlp_wide"])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--steps", type=int, default=20, help="for each setting in each round")
    args = parser.parse_args()
    if size() == 1 or os.environ.get("OPENBLAS_NUM_THREADS") != "1":
        parser.error("run it as: OPENBLAS_NUM_THREADS=1 mpiexec -n 2 python -m benchmarks.scaling")

    workload = WORKLOADS[args.workload]
    single = trainer(workload, 1, lambda optimizer: optimizer)
    settings = {
        "a whole batch per rank": trainer(workload, 1, DataParallel),
        "one batch shared out": trainer(workload, size(), DataParallel),
        "no exchange (the machine's limit)": single,
    }
    for step in settings.values():
        samples_per_second(step, 5)
    rounds = [
        [alone(single, args.steps)]
        + [total(samples_per_second(step, args.steps)) for step in settings.values()]
        for _ in range(args.rounds)
    ]
    if rank() == 0:
        one, *others = np.transpose(rounds)
        print(f"{args.workload}, one process: {np.median(one):,.0f} samples/s")
        for name, speeds in zip(settings, others, strict=True):
            low, middle, high = np.percentile(speeds / one, [25, 50, 75])
            print(f"{size()} ranks, {name}: {middle:.2f}x (quartiles {low:.2f} to {high:.2f})")


if __name__ == "__main__":
    main()
