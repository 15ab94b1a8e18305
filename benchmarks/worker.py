"""Holds one workload in one framework, in a process of its own, and times it on request.

It prints one line of JSON when it is ready, and one for each number of seconds that it reads.
"""

import importlib
import itertools
import json
import os
import re
import resource
import sys
import time
from pathlib import Path

from benchmarks import frameworks
from benchmarks.workloads import WORKLOADS


def peak_megabytes():
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    # On Linux, ru_maxrss would start from the parent's peak.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**10


def load(framework):
    """Import the framework, and what it would import at its first step."""
    importlib.import_module(framework)
    if framework == "torch":
        importlib.import_module("torch._dynamo")  # which its optimizers load
    elif framework == "dezero" and os.environ.get("DEZERO_FAST") != "0":
        importlib.import_module("dezero.kernels.dispatch").load_tuned("cpu")


def milliseconds(step, batches, seconds):
    steps, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        float(step(*next(batches)))
        steps += 1
    return 1000 * elapsed / steps


def serve(framework, name, size, options):
    workload = WORKLOADS[name]
    weights, batches = workload.module.make(**workload.sizes[size])
    load(framework)
    baseline = peak_megabytes()
    build = getattr(frameworks, f"{framework}_step")
    step, batches = build(workload, weights, batches, **json.loads(options))
    batches, start = itertools.cycle(batches), time.perf_counter()
    losses = [float(step(*next(batches))) for _ in range(5)]
    print(json.dumps({"losses": losses, "startup": time.perf_counter() - start}), flush=True)
    for line in sys.stdin:
        milliseconds(step, batches, float(line) / 2)  # meanwhile the last worker's threads go idle
        ms, peak = milliseconds(step, batches, float(line)), peak_megabytes()
        print(json.dumps({"ms": ms, "memory": peak - baseline, "process": peak}), flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
