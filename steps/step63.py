"""Step 63: grad and vmap.

`grad` turns a function of arrays into the function that gives its gradient. It wraps the arguments,
runs backward and unwraps the result, and since it touches no `.grad` it can be nested. `vmap` turns
a function of one example into a function of a batch: it runs once, on stand-in arrays that hide the
batch axis. Together they give each example's own gradient without a loop.
"""

import time

import numpy as np

import dezero

print("tanh'' at 1:", dezero.grad(dezero.grad(np.tanh))(1.0))


def loss(w, x, t):  # plain NumPy, for one example
    return (np.tanh(x @ w) - t) ** 2


rng = np.random.default_rng(0)
w, xs, ts = rng.normal(size=5), rng.normal(size=(500, 5)), rng.normal(size=500)

start = time.perf_counter()
looped = [dezero.grad(loss)(w, x, t) for x, t in zip(xs, ts, strict=True)]
middle = time.perf_counter()
mapped = dezero.vmap(dezero.grad(loss), in_axes=(None, 0, 0))(w, xs, ts)
end = time.perf_counter()
print(f"gradients {mapped.shape}: {middle - start:.4f} s in a loop, {end - middle:.4f} s with vmap")
assert np.allclose(looped, mapped)
