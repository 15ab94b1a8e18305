"""Step 36: a gradient inside a formula.

A recorded gradient is a Variable like any other, so it can be a term of a larger expression.
Gradient penalties and networks that solve differential equations rest on this. Here it gives the
product of a Hessian with a vector, as the gradient of (gradient · v), without the Hessian ever
being formed.
"""

import numpy as np

from dezero import Variable

x, y = Variable(np.array(1.0)), Variable(np.array(2.0))
(x**3 * y + y**2).backward(create_graph=True)
along = x.grad * 10 + y.grad * 1  # v = (10, 1)
x.cleargrad()
y.cleargrad()
along.backward()

hessian = np.array([[12, 3], [3, 2]])  # [[6xy, 3x²], [3x², 2]]
print("H v =", [x.grad.item(), y.grad.item()])
assert np.allclose([x.grad.data, y.grad.data], hessian @ [10, 1])
