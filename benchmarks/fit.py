"""Times `fit(compile=True)` beside a compiled loop written by hand, on the workload mlp_wide.

Each epoch of `fit` is followed by one of the loop, so that both meet the same machine.
"""

import time

import numpy as np

import dezero
from benchmarks.frameworks import dezero_optimizer, dezero_step
from benchmarks.workloads import WORKLOADS

EPOCHS, STEPS, TARGET = 12, 100, 1.15


def main():
    workload = WORKLOADS["mlp_wide"]
    sizes = workload.sizes["listed"]
    weights, batches = workload.module.make(**sizes)
    chosen = [batches[i % len(batches)] for i in range(STEPS)]
    data = dezero.datasets.ArrayDataset(*map(np.concatenate, zip(*chosen, strict=True)))
    loader = dezero.DataLoader(data, sizes["batch"])
    step, _ = dezero_step(workload, weights, batches, compiled=True)
    marks = [time.perf_counter()]

    def by_hand(history):
        marks.append(time.perf_counter())
        for x, t in loader:
            float(step(x, t))
        marks.append(time.perf_counter())

    model, _ = workload.module.in_dezero(weights)
    options = {"batch_size": sizes["batch"], "on_epoch": by_hand, "compile": True}
    dezero.fit(model, data, optimizer=dezero_optimizer(workload), epochs=EPOCHS, **options)
    fit, loop = np.median(np.diff(marks).reshape(-1, 2)[1:], axis=0) / STEPS * 1e3
    print(f"fit {fit:.2f} ms, by hand {loop:.2f} ms per step")
    print(f"ratio {fit / loop:.2f}; the target is at most {TARGET}")


if __name__ == "__main__":
    main()
