"""Step 47: softmax and cross-entropy.

To classify, a network gives one score for each class. Softmax turns scores into probabilities, and
the loss is minus the logarithm of the right class's probability. Together they have a simple
gradient: the probabilities, less one at the right class. The package does both in one operation,
which also stays finite where exp would overflow.
"""

import numpy as np

import dezero.functions as F
from dezero import Variable

x = Variable(np.array([[2.0, 0.5, -1.0], [0.0, 0.0, 3.0]]))
t = np.array([0, 1])

p = F.exp(x) / F.exp(x).sum(axis=1, keepdims=True)
loss = -F.log(p[np.arange(2), t]).mean()  # Indexing is differentiable too.
loss.backward()
print("probabilities:", p.data.round(3), f"loss {loss:.4f}", sep="\n")
assert np.allclose(x.grad.data, (p.data - np.eye(3)[t]) / 2)
assert np.isclose(F.softmax_cross_entropy(x + 1000, t).data, loss.data)
