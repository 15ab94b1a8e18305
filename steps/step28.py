"""Step 28: gradient descent.

The gradient points uphill, so a small step against it goes down. Rosenbrock's function is a long,
curved valley with its floor at (1, 1). Descent finds the valley at once and then crawls, because a
step small enough for the steep walls is tiny along the floor. We change `data` directly, since the
update is no part of the function.
"""

import matplotlib.pyplot as plt
import numpy as np

from dezero import Variable


def rosenbrock(x, y):
    return 100 * (y - x**2) ** 2 + (1 - x) ** 2


x, y = Variable(np.array(-1.0)), Variable(np.array(2.0))
path = []
for _ in range(10_000):
    path.append((x.item(), y.item()))
    x.cleargrad()
    y.cleargrad()
    rosenbrock(x, y).backward()
    x.data -= 0.001 * x.grad.data
    y.data -= 0.001 * y.grad.data
print(f"after {len(path):,} steps: ({x:.3f}, {y:.3f}); the path is in step28.png")
assert np.allclose(path[-1], 1, atol=0.05)

grid = np.meshgrid(np.linspace(-2, 2, 200), np.linspace(-1, 3, 200))
plt.contour(*grid, np.log1p(rosenbrock(*grid)), levels=12, cmap="Blues_r")
plt.plot(*np.transpose(path), color="C1")
plt.plot(1, 1, "k*")
plt.savefig("step28.png")
