"""Step 16: generations.

The forward pass already ran in a valid order, and can leave a note of it. A Function takes the
greatest generation among its inputs, and its outputs are one later. Whatever uses a Variable is
then later than what made it, so a heap that always yields the latest Function gives the order we
need.
"""

import heapq

import numpy as np


class Variable:
    def __init__(self, data):
        if not isinstance(data, np.ndarray | np.generic):
            raise TypeError(f"a Variable holds an array, not {type(data).__name__}")
        self.data = np.asarray(data)
        self.grad = None
        self.creator = None
        self.generation = 0

    def cleargrad(self):
        self.grad = None

    def backward(self):
        if self.grad is None:
            self.grad = np.ones_like(self.data)
        heap, seen = [], set()

        def schedule(f):
            if f is not None and f not in seen:
                seen.add(f)
                heapq.heappush(heap, (-f.generation, len(seen), f))  # the count breaks ties

        schedule(self.creator)
        while heap:
            f = heapq.heappop(heap)[-1]
            print("visit", type(f).__name__, "with output", f.outputs[0].data)
            gxs = f.backward(*[y.grad for y in f.outputs])
            for x, gx in zip(f.inputs, gxs if isinstance(gxs, tuple) else [gxs], strict=True):
                x.grad = gx if x.grad is None else x.grad + gx
                schedule(x.creator)


class Function:
    def __call__(self, *inputs):
        ys = self.forward(*[x.data for x in inputs])
        outputs = [Variable(y) for y in (ys if isinstance(ys, tuple) else [ys])]
        self.generation = max(x.generation for x in inputs)
        for y in outputs:
            y.creator, y.generation = self, self.generation + 1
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
print("dy/dx =", x.grad)
assert x.grad == 8 * 3.0**3
