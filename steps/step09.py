"""Step 9: three conveniences.

Plain functions hide the Function objects. `backward` supplies its own starting gradient of ones.
And a Variable refuses what is not an array, so that a mistake shows where it is made. NumPy turns a
0-d array into a scalar as soon as it computes with it, so we take those and turn them back.
"""

import numpy as np


class Variable:
    def __init__(self, data):
        if not isinstance(data, np.ndarray | np.generic):
            raise TypeError(f"a Variable holds an array, not {type(data).__name__}")
        self.data = np.asarray(data)
        self.grad = None
        self.creator = None

    def backward(self):
        if self.grad is None:
            self.grad = np.ones_like(self.data)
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


def square(x):
    return Square()(x)


class Sin(Function):
    def forward(self, x):
        return np.sin(x)

    def backward(self, gy):
        return gy * np.cos(self.input.data)


def sin(x):
    return Sin()(x)


def numerical_derivative(f, x, h=1e-5):
    ahead, behind = f(Variable(x.data + h)), f(Variable(x.data - h))
    return (ahead.data - behind.data) / (2 * h)


x = Variable(np.array(0.8))
y = square(sin(square(x)))
y.backward()
print("dy/dx =", x.grad)
assert isinstance(y.data, np.ndarray) and np.isclose(x.grad, 2 * 0.8 * np.sin(2 * 0.8**2))

try:
    Variable([0.8])
except TypeError as error:
    print("refused:", error)
