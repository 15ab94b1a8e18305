"""Step 42: linear regression.

Learning is descent on a loss: a number that says how badly a model fits the data. Here the model is
a line, and the loss is the mean squared error. This problem has an exact solution to compare with.
"""

import matplotlib.pyplot as plt
import numpy as np

from dezero import Variable

rng = np.random.default_rng(0)
x = rng.uniform(-1, 1, (100, 1))
t = 3 * x - 1 + rng.normal(0, 0.4, x.shape)

W, b = Variable(np.zeros((1, 1))), Variable(np.zeros(1))
for _ in range(200):
    loss = ((x @ W + b - t) ** 2).mean()
    W.cleargrad()
    b.cleargrad()
    loss.backward()
    W.data -= 0.2 * W.grad.data
    b.data -= 0.2 * b.grad.data
print(f"t ≈ {W.item():.3f} x {b.item():+.3f}, loss {loss:.3f}; see step42.png")
assert np.allclose([W.item(), b.item()], np.polyfit(x[:, 0], t[:, 0], 1))

plt.plot(x, t, ".", x, (x @ W + b).data)
plt.savefig("step42.png")
