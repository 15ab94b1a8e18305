"""Step 10: testing gradients.

A wrong derivative raises no error; it only makes training worse. A gradient check compares
`backward` with the numerical derivative at random points, so nobody has to work out the expected
value. A check is only worth having if it can fail, so we also show it a broken Function.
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


def passes_gradient_check(f):
    x = Variable(np.random.default_rng(0).normal(size=20))
    f(x).backward()
    return np.allclose(x.grad, numerical_derivative(f, x))


class BrokenSin(Sin):
    def backward(self, gy):
        return np.cos(self.input.data)  # gy is forgotten


assert passes_gradient_check(square)
assert passes_gradient_check(lambda x: square(sin(x)))
print("square and sin pass")

assert passes_gradient_check(BrokenSin())
assert not passes_gradient_check(lambda x: square(BrokenSin()(x)))
print("BrokenSin passes alone, where gy is 1, and is caught inside a chain")
