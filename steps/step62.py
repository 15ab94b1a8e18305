"""Step 62: pullbacks, and types of your own.

Reverse mode can be written without any classes: an operation returns its value and a pullback, a
function from the output's gradient to the inputs'. Composing operations composes their pullbacks in
reverse. `dezero.vjp` gives any function this form, and `custom_vjp` takes a rule in it. Arguments
may be your own dataclasses, and their gradients come back in the same type.
"""

import math
from dataclasses import dataclass

import numpy as np

import dezero


def sin(x):
    return np.sin(x), lambda gy: gy * np.cos(x)


def sin_twice(x):
    a, back_to_x = sin(x)
    y, back_to_a = sin(a)
    return y, lambda gy: back_to_x(back_to_a(gy))


_, pullback = dezero.vjp(lambda x: np.sin(np.sin(x)), 0.5)
assert np.isclose(sin_twice(0.5)[1](1.0), pullback(1.0)[0])


@dataclass
class Point:
    x: float
    y: float


@dezero.custom_vjp
def length(p):
    r = math.hypot(p.x, p.y)  # The rule sees plain values, so any library will do.
    return r, lambda gr: (Point(gr * p.x / r, gr * p.y / r),)


gradient = dezero.grad(lambda p: length(p) ** 2)(Point(3.0, 4.0))
print("the gradient of the squared length at (3, 4):", gradient)
assert np.allclose([gradient.x, gradient.y], [6, 8])
