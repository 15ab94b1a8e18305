"""Step 15: the order of the walk matters.

When a graph splits and joins again, our walk runs down one branch to the very end before it starts
on the other:

                     +-> Square -> b -+
    x -> Square -> a |                +-> Add -> y
                     +-> Square -> c -+

The first Square is then visited twice, once before the gradient of `a` is complete, and one branch
is counted double. A Function must wait for all that use its outputs: a topological order.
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
            print("visit", type(f).__name__, "with output", f.outputs[0].data)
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
a = square(x)
y = add(square(a), square(a))
y.backward()

exact = 8 * 3.0**3  # y = 2 x⁴
print(f"the walk gives {x.grad}, but the derivative is {exact}")
assert x.grad == 1.5 * exact  # the fault that the next step removes
