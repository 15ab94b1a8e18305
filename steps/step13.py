"""Step 13: backward with several inputs.

`backward` mirrors `forward`: it takes one gradient for each output and returns one for each input.
A sum moves one for one with either term, so `Add` hands its gradient to both unchanged.
"""

import numpy as np


class Variable:
    def __init__(self, data):
        if not isinstance(data, np.ndarray | np.generic):
            raise TypeError(f"a Variable holds an array, not {type(data).__name__}")
        self.data = np.asarray(data)
        self.grad = None
        self.creator = None

    def backward(self):
        if self.grad is None:
            self.grad = np.ones_like(self.data)
        pending = [self.creator] if self.creator else []
        while pending:
            f = pending.pop()
            gxs = f.backward(*[y.grad for y in f.outputs])
            for x, gx in zip(f.inputs, gxs if isinstance(gxs, tuple) else [gxs], strict=True):
                x.grad = gx
                if x.creator is not None:
                    pending.append(x.creator)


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

    def backward(self, gy):
        return gy, gy


def add(x0, x1):
    return Add()(x0, x1)


class Square(Function):
    def forward(self, x):
        return x * x

    def backward(self, gy):
        return gy * 2 * self.inputs[0].data


def square(x):
    return Square()(x)


x, y = Variable(np.array(3.0)), Variable(np.array(4.0))
z = add(square(x), square(y))
z.backward()
print(f"z = x² + y² = {z.data}, dz/dx = {x.grad}, dz/dy = {y.grad}")
assert (z.data, x.grad, y.grad) == (25, 6, 8)
