"""Step 44: a Layer holds its Parameters.

Listing every weight by hand does not scale. A Parameter is a Variable marked as something to learn,
and a Layer finds the Parameters among its attributes. `L.Linear` is the class below, except that it
can wait for its first input to learn the input's size.
"""

import numpy as np

import dezero.functions as F
from dezero import Layer, Parameter


class Linear(Layer):
    def __init__(self, in_size, out_size):
        super().__init__()
        # This scale keeps the outputs about as large as the inputs.
        self.W = Parameter(np.random.randn(in_size, out_size) / np.sqrt(in_size))
        self.b = Parameter(np.zeros(out_size))

    def forward(self, x):
        return x @ self.W + self.b


np.random.seed(0)
x = np.linspace(-1, 1, 100)[:, None]
t = np.sin(3 * x) + np.random.normal(0, 0.1, x.shape)

first, second = Linear(1, 10), Linear(10, 1)
for _ in range(2000):
    loss = F.mean_squared_error(second(F.tanh(first(x))), t)
    first.cleargrads()
    second.cleargrads()
    loss.backward()
    for p in (*first.params(), *second.params()):
        p.data -= 0.1 * p.grad.data
print({name: p.shape for name, p in first.named_params()}, f"loss {loss:.4f}")
assert loss < 0.02
