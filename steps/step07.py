"""Step 7: the graph records itself.

Writing the backward calls by hand repeats the forward code in reverse. If each output remembers its
`creator`, and each Function its input, then running the forward code leaves a trail that `backward`
can follow. The graph is defined by running it, so Python's own loops and branches can shape it.
"""

import numpy as np


class Variable:
    def __init__(self, data):
        self.data = data
        self.grad = None
        self.creator = None

    def backward(self):
        f = self.creator
        if f is not None:
            f.input.grad = f.backward(self.grad)
            f.input.backward()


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


def f(x):
    return Square()(Sin()(Square()(x)))


x = Variable(np.array(0.8))
y = f(x)

v = y
while v.creator is not None:
    print(f"{v.data:.4f} came from {type(v.creator).__name__}")
    v = v.creator.input
assert v is x

y.grad = np.array(1.0)
y.backward()
print("dy/dx =", x.grad)
assert np.isclose(x.grad, numerical_derivative(f, x))
