"""Step 37: arrays of any shape.

An operation that works element by element needs no change for matrices: NumPy repeats the
arithmetic in both passes. Its Jacobian is diagonal, and `backward` multiplies by that diagonal
without building the matrix. A gradient always has the shape of its Variable, and starting from ones
gives the gradient of the output's sum.
"""

import numpy as np

import dezero.functions as F
from dezero import Variable

x = Variable(np.arange(6.0).reshape(2, 3))
y = F.sin(x) * x
y.backward()
print(x.grad)
assert np.allclose(x.grad.data, np.cos(x.data) * x.data + np.sin(x.data))

x.cleargrad()
y.grad = Variable(np.array([[0.0, 1, 0], [0, 0, 0]]))  # Start from one element instead.
y.backward()
print(x.grad)
assert np.count_nonzero(x.grad.data) == 1
