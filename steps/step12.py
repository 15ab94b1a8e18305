"""Step 12: arguments in place of lists.

The lists were a burden both on those who call a Function and on those who write one. `__call__` can
carry it for everyone: it gathers and spreads the arguments with `*`, and a single result comes back
on its own.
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
    def __call__(self, *inputs):
        ys = self.forward(*[x.data for x in inputs])
        outputs = [Variable(y) for y in (ys if isinstance(ys, tuple) else [ys])]
        for y in outputs:
            y.creator = self
        self.inputs, self.outputs = inputs, outputs
        return outputs[0] if len(outputs) == 1 else outputs


class Add(Function):
    def forward(self, x0, x1):
        return x0 + x1


def add(x0, x1):
    return Add()(x0, x1)


class SinCos(Function):
    def forward(self, x):
        return np.sin(x), np.cos(x)


s, c = SinCos()(Variable(np.array(0.5)))
y = add(s, c)
print(f"{s.data:.4f} + {c.data:.4f} = {y.data:.4f}")
assert np.isclose(y.data, np.sin(0.5) + np.cos(0.5))
