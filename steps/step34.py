"""Step 34: the derivatives of a sine.

Sin's backward uses Cos, and Cos's uses Sin, so the two serve each other to any order. Each element
of y here depends on one element of x, which lets a single backward pass give the derivative at 200
points. Every order shifts the wave by a quarter turn.
"""

import matplotlib.pyplot as plt
import numpy as np

import dezero.functions as F
from dezero import Variable

x = Variable(np.linspace(-2 * np.pi, 2 * np.pi, 200))
y = F.sin(x)
for order in range(4):
    assert np.allclose(y.data, np.sin(x.data + order * np.pi / 2))
    plt.plot(x.data, y.data, label="y" + "'" * order)
    x.cleargrad()
    y.backward(create_graph=True)
    y = x.grad
plt.legend(loc="lower right")
plt.savefig("step34.png")
print("sin and three derivatives are in step34.png")
