"""Step 33: Newton's method, unaided.

Two backward passes give f' and f'', and Newton's method needs nothing else. It now works for any
function that we can write down.
"""

import numpy as np

import dezero.functions as F
from dezero import Variable


def f(x):
    return x * F.log(x) + x**2 / 2 - 2 * x  # least at 1


x = Variable(np.array(2.5))
for step in range(7):
    print(f"{step}: x = {x:.12f}")
    x.cleargrad()
    f(x).backward(create_graph=True)
    slope = x.grad
    x.cleargrad()
    slope.backward()
    x.data = x.data - slope.data / x.grad.data
assert np.isclose(x.data, 1, rtol=1e-12)
