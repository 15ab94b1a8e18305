"""Step 35: what higher orders cost.

The derivative of tanh is 1 - y², which refers to its own output. Each backward pass therefore walks
through all that the earlier ones built, and adds to it. The graph more than doubles with each
order.
"""

import numpy as np

import dezero.functions as F
from dezero import Variable
from dezero.utils import plot_dot_graph


def count_functions(y):
    seen, pending = set(), [y]
    while pending:
        f = pending.pop().creator
        if f is not None and f not in seen:
            seen.add(f)
            pending.extend(f.inputs)
    return len(seen)


x = Variable(np.array(0.0), name="x")
y, values, sizes = F.tanh(x), [], []
for order in range(1, 8):
    x.cleargrad()
    y.backward(create_graph=True)
    y = x.grad
    values.append(y.item())
    sizes.append(count_functions(y))
    print(f"order {order}: {y.item():6.0f} from {sizes[-1]} Functions")
    if order == 4:
        plot_dot_graph(y, verbose=False, to_file="step35.png")
print("the fourth derivative is drawn in step35.png")
assert values == [1, 0, -2, 0, 16, 0, -272] and sizes[-1] > 2 * sizes[-2]
