"""Step 43: a neural network.

Two linear maps in a row are still linear. Put a bend between them, such as tanh, and with enough
hidden units they can follow any curve. The weights start at random, or all the units would learn
the same thing. The training loop is unchanged.
"""

import matplotlib.pyplot as plt
import numpy as np

import dezero.functions as F
from dezero import Variable

np.random.seed(0)
x = np.linspace(-1, 1, 100)[:, None]
t = np.sin(3 * x) + np.random.normal(0, 0.1, x.shape)

W1, b1 = Variable(np.random.randn(1, 10)), Variable(np.zeros(10))
W2, b2 = Variable(np.random.randn(10, 1) / 3), Variable(np.zeros(1))
params = [W1, b1, W2, b2]

for _ in range(2000):
    y = F.linear(F.tanh(F.linear(x, W1, b1)), W2, b2)
    loss = F.mean_squared_error(y, t)
    for p in params:
        p.cleargrad()
    loss.backward()
    for p in params:
        p.data -= 0.1 * p.grad.data
print(f"loss {loss:.4f}, of which noise explains 0.01; see step43.png")
assert loss < 0.02

plt.plot(x, t, ".", x, y.data)
plt.savefig("step43.png")
