"""The cost of importing dezero, and of very long and very wide graphs."""

import subprocess
import sys
import time

import numpy as np

from dezero import Variable

IMPORT = """
import time, numpy
start = time.perf_counter()
import dezero
print(time.perf_counter() - start)
"""


def chain(x, size):
    for _ in range(size):
        x = x * 1.0
    return x


def fan(x, size):
    return sum(x * 1.0 for _ in range(size))  # All the products wait in the heap at once.


def microseconds_each(build, size):
    """To build the graph, to run it backward, and to free it."""
    times = [time.perf_counter()]
    y = build(Variable(np.array(1.0)), size)
    times.append(time.perf_counter())
    y.backward()
    times.append(time.perf_counter())
    del y
    times.append(time.perf_counter())
    return np.diff(times) * 1e6 / size


def main():
    seconds = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(9)]
    print(f"import dezero: {np.median(seconds):.3f} s after NumPy\n")
    print("| µs per element | forward | backward | free |\n| --- | --- | --- | --- |")
    for build, size in [(chain, 100_000), (chain, 1_000_000), (fan, 10_000), (fan, 100_000)]:
        cells = " | ".join(f"{t:.1f}" for t in microseconds_each(build, size))
        print(f"| {build.__name__} of {size:,} | {cells} |")


if __name__ == "__main__":
    main()
