"""Step 27: differentiating a loop.

A sine can be computed from its Taylor series, x - x³/3! + x⁵/5! - ..., adding terms until they no
longer matter. How many that takes depends on x, so each call builds a graph of its own size. The
engine knows nothing of sines or series, and still the derivative comes out as the cosine.
"""

import numpy as np

from dezero import Variable
from dezero.utils import plot_dot_graph


def taylor_sin(x, tolerance=1e-8):
    total, term, n = x, x, 1
    while abs(term) > tolerance:
        term = term * x * x / -((n + 1) * (n + 2))
        total, n = total + term, n + 2
    return total, n


for value in (0.1, 1.0, 6.0):
    x = Variable(np.array(value))
    y, power = taylor_sin(x)
    y.backward()
    print(f"x = {value}: up to x^{power}, sin = {y:.7f}, derivative = {x.grad:.7f}")
    assert np.isclose(y.data, np.sin(value)) and np.isclose(x.grad.data, np.cos(value))

x = Variable(np.array(0.1), name="x")
plot_dot_graph(taylor_sin(x)[0], verbose=False, to_file="step27.png")
print("the graph for x = 0.1 is in step27.png")
