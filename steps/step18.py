"""Step 18: keeping less.

Two things take memory for nothing. The gradients of intermediate Variables are rarely wanted, so
`backward` drops each once it is used. And when no gradient is wanted at all, as in prediction, the
graph need not exist: inside `no_grad()` nothing is recorded, and each array goes as soon as the
next is made.
"""

import contextlib
import heapq
import tracemalloc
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
    def __init__(self, data):
        if not isinstance(data, np.ndarray | np.generic):
            raise TypeError(f"a Variable holds an array, not {type(data).__name__}")
        self.data = np.asarray(data)
        self.grad = None
        self.creator = None
        self.generation = 0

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
square(a).backward()
assert a.grad is None and x.grad == 108


def peak_megabytes():
    tracemalloc.start()
    y = Variable(np.ones(100_000))
    for _ in range(50):
        y = square(y)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return peak


recorded = peak_megabytes()
with no_grad():
    unrecorded = peak_megabytes()
print(f"50 squares: {recorded:.1f} MB with a graph, {unrecorded:.1f} MB without")
assert unrecorded < recorded / 10
