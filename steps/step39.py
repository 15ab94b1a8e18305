"""Step 39: sum.

A sum is an addition with many terms, and hands its gradient to each of them. So its backward puts
the summed axis back and copies the gradient along it.
"""

import numpy as np

import dezero.functions as F
from dezero import Function, Variable


class Sum(Function):
    def __init__(self, axis):
        self.axis = axis

    def forward(self, x):
        return x.sum(axis=self.axis)

    def backward(self, gy):
        return F.broadcast_to(np.expand_dims(gy, self.axis), self.inputs[0].shape)


x = Variable(np.arange(6.0).reshape(2, 3))
for y in (Sum(axis=1)(x), x.sum(axis=1)):  # ours, then the package's
    x.cleargrad()
    (y * np.array([10, 20])).backward()
    assert x.grad.data.tolist() == [[10, 10, 10], [20, 20, 20]]
print(y, "gives", x.grad, sep="\n")
