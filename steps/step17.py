"""Step 17: weak references.

An output points to its creator, and the creator back to its output. Python frees an object when the
last reference to it goes, but in a cycle that never happens, and the arrays linger until the cycle
collector comes by. A weak reference does not count, so we make the one to the outputs weak. Calling
it, `y()`, gives the Variable.
"""

import gc
import heapq
import tracemalloc
import weakref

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
            gxs = f.backward(*[y().grad for y in f.outputs])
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


gc.disable()  # Only reference counts can free anything now.
tracemalloc.start()
held = []
for _ in range(5):
    y = square(square(square(Variable(np.ones(1_000_000)))))  # Rebinding y drops the last graph.
    held.append(round(tracemalloc.get_traced_memory()[0] / 1e6))
print("MB held after each round:", held)
assert held[-1] == held[0]
