"""Step 40: broadcasting.

When shapes differ, NumPy reuses the smaller operand as if it were copied. A value used several
times gets the sum of their gradients, as in step 14, so the backward of `broadcast_to` is `sum_to`,
and the reverse holds too. The engine applies `sum_to` to any gradient that is larger than its
Variable, so no operation has to think about it.
"""

import numpy as np

import dezero
import dezero.functions as F
from dezero import Variable

table = np.array([[1, 2, 3], [4, 5, 6]])
print("sum_to (1, 3):", dezero.utils.sum_to(table, (1, 3)).tolist())
print("sum_to (2, 1):", dezero.utils.sum_to(table, (2, 1)).tolist())
assert dezero.utils.sum_to(table, (2, 1)).tolist() == [[6], [15]]

x0, x1 = Variable(np.array([1, 2, 3])), Variable(np.array([10]))
y = x0 + x1
y.backward()
print(y)
print(x1.grad)
assert x1.grad.data.tolist() == [3]

row = Variable(np.zeros(3))
(F.broadcast_to(row, (2, 3)) * table).backward()
assert row.grad.data.tolist() == [5, 7, 9]
