"""Step 32: higher derivatives.

So a Function's `backward` should take and return Variables, and `grad` should hold one. That is the
whole change. Recording a backward pass costs time and memory, so it happens only when asked for
with `create_graph=True`. Our own Functions get every order from one rule.
"""

import numpy as np

from dezero import Function, Variable


class Cube(Function):
    def forward(self, x):  # on arrays
        return x**3

    def backward(self, gy):  # on Variables
        (x,) = self.inputs
        return gy * 3 * x**2


x = Variable(np.array(2.0))
y, derivatives = Cube()(x), []
for _ in range(3):
    x.cleargrad()  # Or the next order would be added to this one.
    y.backward(create_graph=True)
    y = x.grad
    derivatives.append(y.item())
print("the derivatives of x³ at 2:", derivatives)
assert derivatives == [12, 12, 6]
