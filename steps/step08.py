"""Step 8: a loop in place of recursion.

Python stops a recursion at about a thousand calls, and graphs get far deeper than that. A list of
the Functions still to visit has no such limit. It also lets us choose what to visit next, which
will matter once graphs branch.
"""

import numpy as np


class Variable:
    def __init__(self, data):
        self.data = data
        self.grad = None
        self.creator = None

    def backward(self):
        pending = [self.creator] if self.creator else []
        while pending:
            f = pending.pop()
            x = f.input
            x.grad = f.backward(f.output.grad)
            if x.creator is not None:
                pending.append(x.creator)


class Function:
    def __call__(self, x):
        y = Variable(self.forward(x.data))
        self.input, self.output = x, y
        y.creator = self
        return y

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


def deep(x):
    for _ in range(5000):
        x = Sin()(x)
    return x


x = Variable(np.array(0.8))
y = deep(x)
y.grad = np.array(1.0)
y.backward()
print("the derivative through 5,000 sines:", x.grad)
assert np.isclose(x.grad, numerical_derivative(deep, x))
