"""Step 2: a Function turns one Variable into another.

Every operation unwraps its input, computes, and wraps the result. The base class does the wrapping
in `__call__`, and a subclass supplies only the arithmetic in `forward`. All the bookkeeping that we
add later goes into that one `__call__`.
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


y = Square()(Variable(np.array(7.0)))
print("7 squared is", y.data)
assert isinstance(y, Variable) and y.data == 49
