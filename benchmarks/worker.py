"""Times one workload in one framework, in a process of its own, and prints the result as JSON."""

import importlib
import itertools
import json
import sys
import time

from benchmarks.workloads import WORKLOADS


def measure(framework, workload, seconds):
    settings = WORKLOADS[workload]()
    build = getattr(importlib.import_module(f"benchmarks.steps_{framework}"), settings.pop("kind"))
    step, batches = build(**settings)
    batches = itertools.cycle(batches)
    losses = [step(*next(batches)) for _ in range(5)]
    for budget in (seconds / 4, seconds):  # the first round warms up
        steps, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < budget:
            step(*next(batches))
            steps += 1
    return {"ms": 1000 * elapsed / steps, "losses": losses}


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], sys.argv[2], float(sys.argv[3]))))
