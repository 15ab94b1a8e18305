"""Gradients of programs that write into arrays. Run as `python -m benchmarks.writes`."""

import time
import timeit

import jax
import numpy

import dezero
import dezero.numpy as np
from benchmarks.report import grid, spread

SIZE, STEPS, ROUNDS = 128, 50, 9


def change(u, k):
    return k * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])


def heat(u, k):
    u = u.copy()
    for _ in range(STEPS):
        u[1:-1, 1:-1] = u[1:-1, 1:-1] + change(u, k)
    return numpy.sum(u**2)


def heat_in_jax(u, k):
    for _ in range(STEPS):
        u = u.at[1:-1, 1:-1].set(u[1:-1, 1:-1] + change(u, k))
    return jax.numpy.sum(u**2)


def recurrence(x):
    y = np.zeros(len(x))
    for i in range(1, len(x)):
        y[i] = 0.5 * y[i - 1] + x[i]
    return np.sum(y**2)


def milliseconds(calls):
    """For each call, its time in each of several interleaved rounds."""
    rounds = [[timeit.timeit(call, number=5) / 5 for call in calls] for _ in range(ROUNDS)]
    return 1000 * numpy.transpose(rounds)


def heat_equation(argnums):
    u, k = numpy.random.default_rng(0).random((SIZE, SIZE)), numpy.array(0.2)
    eager = dezero.grad(heat, argnums)
    compiled, jitted = dezero.compile(eager), jax.jit(jax.grad(heat_in_jax, argnums))
    on_device = jax.device_put((u, k))
    for ours in (eager, compiled, compiled):
        for a, b in zip(ours(u, k), jitted(*on_device), strict=True):
            numpy.testing.assert_allclose(a, b, rtol=1e-9)
    return milliseconds(
        [
            lambda: heat(u, k),
            lambda: eager(u, k),
            lambda: compiled(u, k),
            lambda: jax.block_until_ready(jitted(*on_device)),
        ]
    )


def main():
    jax.config.update("jax_enable_x64", True)
    results = {"The first state": heat_equation((0,)), "That and k": heat_equation((0, 1))}
    cells = {
        "NumPy's run, ms": lambda t: f"{numpy.median(t[0]):.1f}",
        "Eager gradient, × that time": lambda t: spread(t[1] / t[0]),
        "Compiled, ms": lambda t: f"{numpy.median(t[2]):.2f}",
        "Speed-up over JAX": lambda t: spread(t[3] / t[2]),
    }
    print(grid("Heat equation: gradient by", results, cells))
    for n in (10_000, 100_000):
        start = time.perf_counter()
        dezero.grad(recurrence)(numpy.ones(n))
        print(f"Gradient of {n:,} single writes: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
