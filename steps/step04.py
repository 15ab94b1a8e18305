"""Step 4: a derivative by nudging.

Move x a little each way and see how far y moves: (f(x + h) - f(x - h)) / 2h. This needs no
knowledge of f, but it is never exact: a large h bends with the curve, and a small h drowns in
rounding. It also costs two runs for each input, and networks have millions. We keep it as a check.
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
exact = 2 * 0.8 * np.sin(2 * 0.8**2)
errors = {h: abs(numerical_derivative(f, x, h) - exact) for h in (1e-1, 1e-3, 1e-5, 1e-9, 1e-13)}
for h, error in errors.items():
    print(f"h = {h:.0e}: error {error:.1e}")
assert errors[1e-5] < min(errors[1e-1], errors[1e-13], 1e-8)
