"""Step 3: Functions compose.

A Function takes a Variable and gives a Variable, so one can feed the next. A chain of simple
Functions computes something that none of them could, here sin(x²)²:

    x -> Square -> a -> Sin -> b -> Square -> y

This picture is the computation graph.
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


x = Variable(np.array(0.8))
a = Square()(x)
b = Sin()(a)
y = Square()(b)
print(" -> ".join(f"{v.data:.4f}" for v in (x, a, b, y)))
assert np.isclose(y.data, np.sin(0.8**2) ** 2)
