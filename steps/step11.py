"""Step 11: several inputs and outputs.

Addition takes two inputs, and some operations give two results. So a Function now takes a list of
Variables and returns a list. We set `backward` aside while the forward pass changes shape; it
returns in step 13.
"""

import numpy as np


class Variable:
    def __init__(self, data):
        if not isinstance(data, np.ndarray | np.generic):
            raise TypeError(f"a Variable holds an array, not {type(data).__name__}")
        self.data = np.asarray(data)
        self.grad = None
        self.creator = None


class Function:
    def __call__(self, inputs):
        ys = self.forward([x.data for x in inputs])
        outputs = [Variable(y) for y in ys]
        for y in outputs:
            y.creator = self
        self.inputs, self.outputs = inputs, outputs
        return outputs


class Add(Function):
    def forward(self, xs):
        return [xs[0] + xs[1]]


class SinCos(Function):
    def forward(self, xs):
        return [np.sin(xs[0]), np.cos(xs[0])]


s, c = SinCos()([Variable(np.array(0.5))])
(y,) = Add()([s, c])
print(f"{s.data:.4f} + {c.data:.4f} = {y.data:.4f}")
assert s.creator is c.creator and np.isclose(y.data, np.sin(0.5) + np.cos(0.5))
