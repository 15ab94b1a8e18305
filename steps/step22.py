"""Step 22: the rest of arithmetic.

One more Function, a constant power, is enough. Negation, subtraction and division can be written
with what we have, and whatever is built from differentiable parts needs no `backward` of its own.
Order matters for `-` and `/`, so their reflected forms are separate methods.
"""

import contextlib
import heapq
import weakref

import numpy as np


class Config:
    enable_backprop = True


@contextlib.contextmanager
def no_grad():
    before, Config.enable_backprop = Config.enable_backprop, False
    try:
        yield
    finally:
        Config.enable_backprop = before


class Variable:
    __array_ufunc__ = None  # An array on the left leaves the operator to us.

    def __init__(self, data, name=None):
        if not isinstance(data, np.ndarray | np.generic):
            raise TypeError(f"a Variable holds an array, not {type(data).__name__}")
        self.data = np.asarray(data)
        self.name = name
        self.grad = None
        self.creator = None
        self.generation = 0

    @property
    def shape(self):
        return self.data.shape

    @property
    def dtype(self):
        return self.data.dtype

    def __len__(self):
        return len(self.data)

    def __repr__(self):
        return f"variable({np.array2string(self.data, prefix='variable(')})"

    def __add__(self, other):
        return Add()(self, other)

    def __mul__(self, other):
        return Mul()(self, other)

    def __pow__(self, c):
        return Pow(c)(self)

    def __neg__(self):
        return self * -1.0

    def __sub__(self, other):
        return self + -other

    def __rsub__(self, other):
        return -self + other

    def __truediv__(self, other):
        return self * other**-1.0

    def __rtruediv__(self, other):
        return self**-1.0 * other

    __radd__, __rmul__ = __add__, __mul__

    def cleargrad(self):
        self.grad = None

    def backward(self, retain_grad=False):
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
            gxs = f.backward(*[y().grad for y in f.outputs])
            for x, gx in zip(f.inputs, gxs if isinstance(gxs, tuple) else [gxs], strict=True):
                x.grad = gx if x.grad is None else x.grad + gx
                schedule(x.creator)
            if not retain_grad:
                for y in f.outputs:
                    y().grad = None


class Function:
    def __call__(self, *inputs):
        inputs = [x if isinstance(x, Variable) else Variable(np.asarray(x)) for x in inputs]
        ys = self.forward(*[x.data for x in inputs])
        outputs = [Variable(y) for y in (ys if isinstance(ys, tuple) else [ys])]
        if Config.enable_backprop:
            self.generation = max(x.generation for x in inputs)
            for y in outputs:
                y.creator, y.generation = self, self.generation + 1
            self.inputs, self.outputs = inputs, [weakref.ref(y) for y in outputs]
        return outputs[0] if len(outputs) == 1 else outputs


class Add(Function):
    def forward(self, x0, x1):
        return x0 + x1

    def backward(self, gy):
        return gy, gy


class Mul(Function):
    def forward(self, x0, x1):
        return x0 * x1

    def backward(self, gy):
        x0, x1 = self.inputs
        return gy * x1.data, gy * x0.data


class Pow(Function):
    def __init__(self, c):
        self.c = c

    def forward(self, x):
        return x**self.c

    def backward(self, gy):
        return gy * self.c * self.inputs[0].data ** (self.c - 1)


def f(x):
    return (1 - x) / (x**3 - 2) + 4 / -x


x = Variable(np.array(1.5))
y = f(x)
y.backward()
print(y, "has the gradient", x.grad)
assert np.isclose(x.grad, (f(1.5 + 1e-6) - f(1.5 - 1e-6)) / 2e-6)
