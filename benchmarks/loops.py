"""How soon is a loop compiled, and how fast is it then? Run as `python -m benchmarks.loops`.

Each figure comes from a new process with an empty cache of machine code. A function is *ready*
when three calls have returned, which covers the eager call, the trace and the compilation.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np

import dezero
import dezero.functions as F
import dezero.layers as L

RATES = np.array([1.5, 1.0, 3.0, 1.0])


def predators(xp, loop, steps):
    """The Lotka-Volterra equations by Runge-Kutta, as a function from the rates to one number."""

    def loss(p):
        def slope(y):
            return xp.stack([p[0] * y[0] - p[1] * y[0] * y[1], p[3] * y[0] * y[1] - p[2] * y[1]])

        def step(y, _):
            h = 10 / steps
            k1 = slope(y)
            k2 = slope(y + h / 2 * k1)
            k3 = slope(y + h / 2 * k2)
            k4 = slope(y + h * k3)
            return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4), None

        return (loop(step, xp.ones(2), None, steps)[0] ** 2).sum()

    return loss


def python_loop(step, y, xs, length):
    for _ in range(length):
        y, _ = step(y, None)
    return y, None


def timed(f, *args):
    """The seconds until `f` is ready, the median seconds of a later call, and its result."""
    start = time.perf_counter()
    for _ in range(3):
        result = np.asarray(f(*args))
    ready, calls = time.perf_counter() - start, []
    while len(calls) < 5 or sum(calls) < 0.5:
        start = time.perf_counter()
        np.asarray(f(*args))
        calls.append(time.perf_counter() - start)
    return ready, float(np.median(calls)), result.tolist()


def scan(steps):
    return timed(dezero.compile(dezero.grad(predators(np, dezero.scan, steps))), RATES)


def unrolled(steps):
    return timed(dezero.compile(dezero.grad(predators(np, python_loop, steps))), RATES)


def jax_scan(steps):
    import jax

    jax.config.update("jax_enable_x64", True)
    rates = jax.numpy.asarray(RATES)
    return timed(jax.jit(jax.grad(predators(jax.numpy, jax.lax.scan, steps))), rates)


def lstm(steps):
    """A training step of an LSTM with 128 units on 32 sequences, after one of another length."""
    layer, head = L.LSTM(128, in_size=32), L.Linear(1, in_size=128)
    model = dezero.models.Sequential(layer, head)
    optimizer = dezero.optimizers.Adam().setup(model)

    @dezero.compile
    def train(xs, ts):
        layer.reset_state()
        _, ys = dezero.scan(lambda _, x: (None, model(x)), None, xs)
        loss = F.mean((ys - ts) ** 2)
        model.cleargrads()
        loss.backward()
        optimizer.update()
        return loss.data

    def batch(steps):
        return [np.random.randn(steps, 32, size).astype(np.float32) for size in (32, 1)]

    timed(train, *batch(steps // 2))
    return timed(train, *batch(steps))


TASKS = {task.__name__: task for task in (scan, jax_scan, unrolled, lstm)}
ROWS = {
    "scan": [("scan", 2000), ("jax_scan", 2000), ("scan", 20_000), ("jax_scan", 20_000)],
    "unrolled": [("unrolled", 200), ("unrolled", 400), ("unrolled", 800)],
    "lstm": [("lstm", 100)],
}


def in_a_new_process(task, steps):
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, "-m", "benchmarks.loops", "--one", task, str(steps)]
        return json.loads(subprocess.check_output(command, env={**os.environ, "DEZERO_HOME": home}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=ROWS, help="one group of rows")
    parser.add_argument("--one", nargs=2, metavar=("TASK", "STEPS"), help="measure in this process")
    args = parser.parse_args()
    if args.one:
        return print(json.dumps(TASKS[args.one[0]](int(args.one[1]))))
    print("| Task | Steps | Ready, s | One call, ms |\n| --- | --- | --- | --- |")
    results = {}
    for group in [args.only] if args.only else ROWS:
        for task, steps in ROWS[group]:
            ready, call, results[task, steps] = in_a_new_process(task, steps)
            if task == "jax_scan":
                np.testing.assert_allclose(results["scan", steps], results[task, steps], 1e-8)
            print(f"| {task} | {steps:,} | {ready:.2f} | {1000 * call:.3f} |", flush=True)


if __name__ == "__main__":
    main()
