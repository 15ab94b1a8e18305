"""Step 66: how compile works.

On small arrays nearly all the time goes to Python: making Variables, Functions and heaps. But every
step does the same to its arrays. So we put a recorder where the arrays would be, run the step once,
and keep the list of what was done. The backward pass and the update are in that list too, as plain
arithmetic. `dezero.compile` records in this way, drops what is not needed, merges loops and turns
the rest into machine code. Before each call it checks that the recording still applies.
"""

import time

import numpy as np

import dezero
import dezero.functions as F
from dezero import optimizers
from dezero.models import MLP


class Recorder:
    def __init__(self, tape):
        self.tape, self.slot = tape, len(tape)

    def __array_ufunc__(self, ufunc, method, *inputs):
        result = Recorder(self.tape)
        self.tape.append((ufunc, [x.slot for x in inputs]))
        return result


def replay(tape, x):
    values = [x]
    for ufunc, slots in tape[1:]:
        values.append(ufunc(*[values[slot] for slot in slots]))
    return values[-1]


tape = []
x = Recorder(tape)
tape.append("input")
np.multiply(np.sin(x), x)
print("recorded:", [(ufunc.__name__, slots) for ufunc, slots in tape[1:]])
assert replay(tape, 2.0) == np.sin(2.0) * 2.0


def train(prepare):
    x, t = dezero.datasets.get_spiral()
    np.random.seed(0)
    model = MLP((10, 3))
    optimizer = optimizers.SGD(1.0).setup(model)

    @prepare
    def step(x, t):
        loss = F.softmax_cross_entropy(model(x), t)
        model.cleargrads()
        loss.backward()
        optimizer.update()
        return loss

    times = []
    for _ in range(500):
        start = time.perf_counter()
        loss = step(x[:30], t[:30])
        times.append(time.perf_counter() - start)
    return loss.item(), np.median(times) * 1e6


eager, compiled = train(lambda step: step), train(dezero.compile)
print("eager:    loss {:.5f}, {:.0f} µs a step".format(*eager))
print("compiled: loss {:.5f}, {:.0f} µs a step".format(*compiled))
assert np.isclose(eager[0], compiled[0], rtol=1e-2)
