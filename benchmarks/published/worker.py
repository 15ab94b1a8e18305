"""Holds one job in one framework. It answers each request with a line of JSON.

The first answer is what each call gave while it warmed up. Each later one has their seconds.
"""

import gc
import sys
import time
import timeit

import numpy as np

from benchmarks.published.jobs import JOBS
from benchmarks.worker import answer

WARM_UP_CALLS = 3  # A compiled training step makes its state, is traced, and then runs.
PAUSE = 0.2  # seconds, in which the last worker's threads go idle


def serve(job, column):
    calls = JOBS[job][column]()
    count = WARM_UP_CALLS if job in ("lora", "minilm") else 1  # Decoding makes many steps a call.
    results = {size: [call() for _ in range(count)] for size, call in calls.items()}
    answer(**{size: np.asarray(each).tolist() for size, each in results.items()})
    for _ in sys.stdin:
        time.sleep(PAUSE)
        answer(**{size: timeit.timeit(call, gc.enable, number=1) for size, call in calls.items()})


if __name__ == "__main__":
    serve(*sys.argv[1:])
