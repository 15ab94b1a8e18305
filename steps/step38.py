"""Step 38: reshape and transpose.

These move numbers without changing them, so their backward moves each gradient back to where its
number came from. The undoing of a reshape is a reshape, which makes the Function its own
derivative.
"""

import numpy as np

from dezero import Function, Variable


class Reshape(Function):
    def __init__(self, shape):
        self.shape = shape

    def forward(self, x):
        return x.reshape(self.shape)

    def backward(self, gy):
        return Reshape(self.inputs[0].shape)(gy)


class Transpose(Function):
    def forward(self, x):
        return x.T

    def backward(self, gy):
        return Transpose()(gy)


x = Variable(np.zeros((2, 3)))
positions = np.arange(6.0)  # Each element's gradient will be the place where it ended up.
for y in (Reshape(6)(Transpose()(x)), x.T.reshape(6)):  # ours, then the package's
    x.cleargrad()
    (y * positions).backward()
    assert x.grad.data.tolist() == [[0, 2, 4], [1, 3, 5]]
print(x.grad)
