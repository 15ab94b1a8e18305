"""Step 29: Newton's method.

The second derivative says how quickly the slope changes, and so how far away it will reach zero.
Newton's method steps by f'/f'' in place of a fixed rate, and near a minimum doubles its correct
digits each time. For now we work out f'' by hand.
"""

import numpy as np

import dezero.functions as F
from dezero import Variable


def f(x):
    return F.exp(x) - 2 * x  # least at log 2


def minimize(rate):
    x = Variable(np.array(2.0))
    for steps in range(1000):
        if abs(x.data - np.log(2)) < 1e-10:
            return steps
        x.cleargrad()
        f(x).backward()
        x.data -= rate(x.data) * x.grad.data
    raise RuntimeError("no convergence")


descent, newton = minimize(lambda x: 0.05), minimize(lambda x: 1 / np.exp(x))
print(f"ten digits take {descent} steps of gradient descent, or {newton} of Newton's method")
assert newton < 10 < descent
