"""Holds one workload in one framework, in a process of its own, and times it on request.

It answers with a line of JSON: after its first step, which compiles; after the next few, which it
takes at the first line that it reads; and then for each number of seconds that it reads.
"""

import importlib
import itertools
import json
import re
import resource
import sys
import time
from pathlib import Path

from benchmarks.frameworks import COLUMNS
from benchmarks.workloads import WORKLOADS

FIRST_STEPS = 5


def peak_megabytes():
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    # On Linux, ru_maxrss would start from the parent's peak.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**10


def milliseconds(step, batches, seconds):
    steps, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        float(step(*next(batches)))
        steps += 1
    return 1000 * elapsed / steps


def answer(**fields):
    print(json.dumps(fields), flush=True)


def serve(column, name, size, device):
    workload, column = WORKLOADS[name], COLUMNS[column]
    weights, batches = workload.module.make(**workload.sizes[size])
    for module in column.imports:
        importlib.import_module(module)
    baseline = peak_megabytes()
    step, batches = column.build(workload, weights, batches, gpu=device == "gpu")
    batches, start = itertools.cycle(batches), time.perf_counter()
    losses = [float(step(*next(batches)))]
    answer(losses=losses)
    input()
    losses += [float(step(*next(batches))) for _ in range(FIRST_STEPS - 1)]
    answer(losses=losses, startup=time.perf_counter() - start)
    ms = 0
    for line in sys.stdin:
        seconds = float(line)
        # The last worker's threads must go idle. Short steps also warm the caches meanwhile.
        if ms < 1000 * seconds:
            milliseconds(step, batches, seconds / 2)
        else:
            time.sleep(seconds / 2)
        ms, peak = milliseconds(step, batches, seconds), peak_megabytes()
        answer(ms=ms, memory=peak - baseline, process=peak)


if __name__ == "__main__":
    serve(*sys.argv[1:])
