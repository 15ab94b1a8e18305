"""Step 6: backward, by hand.

Each Function knows its own derivative exactly. Its `backward` takes `gy`, the gradient of its
output, and multiplies by that derivative to give the gradient of its input. The derivative depends
on the input, so `__call__` now remembers it. A Variable gains `grad` to hold the result.
"""

import numpy as np


class Variable:
    def __init__(self, data):
        self.data = data
        self.grad = None


class Function:
    def __call__(self, x):
        self.input = x
        return Variable(self.forward(x.data))

    def forward(self, x):
        raise NotImplementedError

    def backward(self, gy):
        raise NotImplementedError


class Square(Function):
    def forward(self, x):
        return x * x

    def backward(self, gy):
        return gy * 2 * self.input.data


class Sin(Function):
    def forward(self, x):
        return np.sin(x)

    def backward(self, gy):
        return gy * np.cos(self.input.data)


def numerical_derivative(f, x, h=1e-5):
    ahead, behind = f(Variable(x.data + h)), f(Variable(x.data - h))
    return (ahead.data - behind.data) / (2 * h)


def f(x):
    return Square()(Sin()(Square()(x)))


first, second, third = Square(), Sin(), Square()
x = Variable(np.array(0.8))
a = first(x)
b = second(a)
y = third(b)

y.grad = np.array(1.0)
b.grad = third.backward(y.grad)
a.grad = second.backward(b.grad)
x.grad = first.backward(a.grad)
print("dy/dx =", x.grad)
assert np.isclose(x.grad, numerical_derivative(f, x))
