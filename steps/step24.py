"""Step 24: hard functions.

People who test optimizers keep a stock of awkward functions whose minima are known. Their
derivatives are tedious by hand, yet we only have to type the formula. At a minimum the gradient
must vanish, and elsewhere it must match a numerical estimate.
"""

import numpy as np

from dezero import Variable


def himmelblau(x, y):
    return (x**2 + y - 11) ** 2 + (x + y**2 - 7) ** 2


def beale(x, y):
    return sum((c - x + x * y**n) ** 2 for n, c in [(1, 1.5), (2, 2.25), (3, 2.625)])


def goldstein_price(x, y):
    a = 19 - 14 * x + 3 * x**2 - 14 * y + 6 * x * y + 3 * y**2
    b = 18 - 32 * x + 12 * x**2 + 48 * y - 36 * x * y + 27 * y**2
    return (1 + (x + y + 1) ** 2 * a) * (30 + (2 * x - 3 * y) ** 2 * b)


def gradient(f, point):
    x, y = (Variable(np.array(float(value))) for value in point)
    f(x, y).backward()
    return x.grad.item(), y.grad.item()


for f, minimum in [(himmelblau, (3, 2)), (beale, (3, 0.5)), (goldstein_price, (0, -1))]:
    h = 1e-6
    estimate = (f(1 + h, 1) - f(1 - h, 1)) / (2 * h), (f(1, 1 + h) - f(1, 1 - h)) / (2 * h)
    print(f"{f.__name__}: {gradient(f, (1, 1))} at (1, 1), {gradient(f, minimum)} at {minimum}")
    assert np.allclose(gradient(f, (1, 1)), estimate, atol=1e-4)
    assert np.allclose(gradient(f, minimum), 0)
