"""Is memory flat over many steps with the cycle collector off, and linear in a step's size?"""

import argparse
import gc
import tracemalloc

from benchmarks.frameworks import dezero_step
from benchmarks.workloads import WORKLOADS

TENFOLD = [
    ("cnn", "batch", {"batch": 640}),
    ("gpt", "batch", {"ids": (160, 64)}),
    ("gpt", "sequence", {"ids": (16, 640)}),
]


def peaks(name, steps, **changes):
    """The most megabytes of arrays and objects held so far, after each of `steps` steps."""
    workload = WORKLOADS[name]
    sizes = {**workload.sizes["listed"], **changes}
    step, batches = dezero_step(workload, *workload.module.make(**sizes))
    step(*batches[0])  # loads the kernels, and makes the optimizer's state
    tracemalloc.start()
    for _ in range(steps):
        step(*batches[0])
        yield tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    steps = max(parser.parse_args().steps, 2)
    gc.disable()
    listed = {}
    for name in ("cnn", "gpt"):
        _, listed[name], *_ = history = list(peaks(name, steps))
        print(f"{name}: {listed[name]:.1f} MB after 2 steps, {history[-1]:.1f} after {steps}")
    for name, what, changes in TENFOLD:
        growth = max(peaks(name, 2, **changes)) / listed[name]
        print(f"{name}, ten times the {what}: {growth:.1f} times the memory")


if __name__ == "__main__":
    main()
