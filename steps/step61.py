"""Step 61: forward mode, with dual numbers.

The chain rule can also be multiplied out from the input's end. Then no graph is needed: each value
travels with its derivative, and each operation updates both. One pass gives the derivative of every
output with respect to one input, in memory that does not grow with the number of steps.
`dezero.Dual` is the class below for all operations, and `dezero.jvp` is the same as a transform.
"""

import numpy as np

import dezero


class Dual:
    def __init__(self, x, dx):
        self.x, self.dx = x, dx

    def __add__(self, other):
        return Dual(self.x + other.x, self.dx + other.dx)

    def __mul__(self, other):
        return Dual(self.x * other.x, self.dx * other.x + self.x * other.dx)


x = Dual(3.0, 1.0)
y = x * x * x + x
print("x³ + x at 3:", (y.x, y.dx))
assert (y.x, y.dx) == (30, 28)


def square_root(a):
    guess = a
    for _ in range(20):
        guess = (guess + a / guess) / 2
    return guess


root = square_root(dezero.Dual(2.0))
print("Heron's square root at 2:", root)
assert np.allclose([root.x, root.dx], [2**0.5, 0.5 / 2**0.5])
assert np.allclose(dezero.jvp(square_root, (2.0,), (1.0,)), [root.x, root.dx])
