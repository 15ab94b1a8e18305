"""Is vmap really vectorised? Run as `python -m benchmarks.vmap`.

Times per-example gradients against a loop over the examples, and a Hessian against HIPS autograd.
"""

import timeit

import autograd
import autograd.numpy as anp
import numpy as np

import dezero
import dezero.functions as F
from benchmarks.report import grid, spread
from dezero.models import MLP

ROUNDS = 9


def per_example_gradients(loss, weights, arrays_of):
    """The 2-10-3 ReLU network at batch 256."""
    x, t = np.random.randn(256, 2).astype(np.float32), np.random.randint(3, size=256)
    gradient = dezero.grad(loss)

    def batched():
        return arrays_of(dezero.vmap(gradient, (None, 0, 0))(weights, x, t))

    def looped():
        each = [arrays_of(gradient(weights, *example)) for example in zip(x, t, strict=True)]
        return [np.stack(parts) for parts in zip(*each, strict=True)]

    return batched, looped


def of_a_model(model):
    def loss(model, x, t):
        return F.softmax_cross_entropy(model(x[None]), t[None])

    return per_example_gradients(loss, model, lambda g: [p.data for p in g.params()])


def of_arrays(model):
    def loss(weights, x, t):
        W1, b1, W2, b2 = weights
        return F.softmax_cross_entropy(F.relu(x[None] @ W1 + b1) @ W2 + b2, t[None])

    return per_example_gradients(loss, [p.data for p in model.params()], list)


def rosenbrock_hessian():
    def rosenbrock(xp):
        return lambda x: xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    x = np.random.randn(100)
    ours, theirs = dezero.hessian(rosenbrock(np)), autograd.hessian(rosenbrock(anp))
    return lambda: [ours(x)], lambda: [theirs(x)]


def measure(ours, baseline):
    """Milliseconds per call in interleaved rounds, once both are seen to agree."""
    for a, b in zip(ours(), baseline(), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6)
    rounds = [
        (timeit.timeit(ours, number=10) / 10, timeit.timeit(baseline, number=1))
        for _ in range(ROUNDS)
    ]
    return 1000 * np.transpose(rounds)


def main():
    np.random.seed(0)
    model = MLP((10, 3), F.relu)
    model(np.zeros((1, 2), np.float32))
    results = {
        "Per-example gradients of a Model, against a loop": measure(*of_a_model(model)),
        "Per-example gradients of arrays, against a loop": measure(*of_arrays(model)),
        "Rosenbrock's Hessian, against HIPS autograd": measure(*rosenbrock_hessian()),
    }
    cells = {
        "dezero, ms": lambda times: f"{np.median(times[0]):.2f}",
        "Baseline, ms": lambda times: f"{np.median(times[1]):.1f}",
        "Speed-up (quartiles)": lambda times: spread(times[1] / times[0]),
    }
    print(grid("Task", results, cells))


if __name__ == "__main__":
    main()
