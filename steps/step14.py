"""Step 14: using a Variable twice.

In x + x the input reaches the result by two routes, and its gradient is the sum over both. So
gradients add up rather than replace each other. Not with `+=`, though: `Add` gives one array to two
Variables, and changing it in place would change both. Adding up also carries over from one
`backward` to the next, unless `cleargrad` comes between.
"""

import numpy as np


class Variable:
    def __init__(self, data):
        if not isinstance(data, np.ndarray | np.generic):
            raise TypeError(f"a Variable holds an array, not {type(data).__name__}")
        self.data = np.asarray(data)
        self.grad = None
        self.creator = None

    def cleargrad(self):
        self.grad = None

    def backward(self):
        if self.grad is None:
            self.grad = np.ones_like(self.data)
        pending = [self.creator] if self.creator else []
        while pending:
            f = pending.pop()
            gxs = f.backward(*[y.grad for y in f.outputs])
            for x, gx in zip(f.inputs, gxs if isinstance(gxs, tuple) else [gxs], strict=True):
                x.grad = gx if x.grad is None else x.grad + gx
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


x = Variable(np.array(3.0))
add(x, x).backward()
print("x + x:", x.grad)
assert x.grad == 2

square(x).backward()
print("then x², not cleared:", x.grad)
assert x.grad == 2 + 6

x.cleargrad()
square(x).backward()
print("x², cleared:", x.grad)
assert x.grad == 6
