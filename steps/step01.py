"""Step 1: a Variable holds an array.

An array knows its numbers but not where they came from, and a derivative is a statement about where
they came from. So we wrap each array in an object of our own. It holds nothing else yet; over the
next steps it will learn its history.
"""

import numpy as np


class Variable:
    def __init__(self, data):
        self.data = data


x = Variable(np.array(1.5))
print("a number:", x.data, "with shape", x.data.shape)

same = x
x.data = np.array([[1.0, 2.0], [3.0, 4.0]])
print("now a matrix:", x.data.tolist(), "with shape", x.data.shape)
assert same.data.shape == (2, 2)  # The contents changed. The Variable is still the same one.
