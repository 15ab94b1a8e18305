"""Step 68: writing into arrays.

`y[i] = v` seems to break the graph, because backward may need the values that were overwritten. The
solution is to treat the write as an ordinary Function. It takes the old array and `v`, and gives a
new array. The old Variable stays in the graph, and the name `y` now means the new one.

Its backward is short. The place `i` now holds `v`, so `v` gets that part of the gradient. The old
array gets the rest. At `i` it gets zero, because its value there no longer matters.

DeZero does the same, and two things more. A view, such as `y[::-1]`, sees the write, as in NumPy.
And if nothing else needs the old values, the array is not copied.
"""

import dezero
import dezero.numpy as np
from dezero import Function, Variable


class SetItem(Function):
    def __init__(self, index):
        self.index = index

    def forward(self, x, v):
        y = x.copy()
        y[self.index] = v
        return y

    def backward(self, gy):
        return SetItem(self.index)(gy, np.array(0.0)), gy[self.index]


# By hand: y = [x0 x1, x1, x2], so the gradient of its sum is [x1, x0 + 1, 1].
x = Variable(np.array([2.0, 3.0, 4.0]))
y = SetItem(0)(x, x[0] * x[1])
y.backward()
print("by hand: ", x.grad)
assert x.grad.data.tolist() == [3, 3, 1]

# The same with DeZero's own assignment. The view is made before the write, and still sees it.
x.cleargrad()
y = x.copy()
backwards = y[::-1]
y[0] = x[0] * x[1]
backwards.backward()
print("built in:", x.grad)
assert x.grad.data.tolist() == [3, 3, 1] and backwards.data.tolist() == [4, 3, 6]


# A plain NumPy array has no graph, so it cannot record a write. That is why this file imports
# dezero.numpy: inside `grad`, its `zeros` gives a Variable that behaves like an array.
def population(rate):
    p = np.zeros(4)
    p[0] = 1
    for year in range(3):
        p[year + 1] = rate * p[year]
    return p[-1]


print("d/dr of r³ at 2:", dezero.grad(population)(2.0))
assert dezero.grad(population)(2.0) == 12
