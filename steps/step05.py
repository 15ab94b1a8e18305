"""Step 5: the chain rule.

The derivative of a chain is the product of the derivatives of its links, each taken at the value
that flowed into that link. The product can be formed from either end. Starting at the output is
called backpropagation, and each partial product is then the derivative of y with respect to one
Variable. With one output and many inputs, a single sweep from that end serves them all.
"""

import numpy as np


class Variable:
    def __init__(self, data):
        self.data = data


class Function:
    def __call__(self, x):
        return Variable(self.forward(x.data))

    def forward(self, x):
        raise NotImplementedError


class Square(Function):
    def forward(self, x):
        return x * x


class Sin(Function):
    def forward(self, x):
        return np.sin(x)


def numerical_derivative(f, x, h=1e-5):
    ahead, behind = f(Variable(x.data + h)), f(Variable(x.data - h))
    return (ahead.data - behind.data) / (2 * h)


def f(x):
    return Square()(Sin()(Square()(x)))


x = Variable(np.array(0.8))
a = Square()(x)
b = Sin()(a)

gradient = 1.0  # dy/dy
for name, link, value in [("b", Square(), b), ("a", Sin(), a), ("x", Square(), x)]:
    local = numerical_derivative(link, value)
    gradient *= local
    print(f"times {local:.4f} gives dy/d{name} = {gradient:.4f}")
assert np.isclose(gradient, numerical_derivative(f, x))
