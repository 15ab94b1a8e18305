"""Step 45: Layers inside Layers.

A Layer also finds the Layers among its attributes, and their Parameters in turn. So a whole network
can be one object. A Model is a Layer that can draw itself.
"""

import numpy as np

import dezero.functions as F
import dezero.layers as L
from dezero import Model


class Network(Model):
    def __init__(self, hidden):
        super().__init__()
        self.first, self.second = L.Linear(hidden), L.Linear(1)

    def forward(self, x):
        return self.second(F.tanh(self.first(x)))


np.random.seed(0)
x = np.linspace(-1, 1, 100)[:, None]
t = np.sin(3 * x) + np.random.normal(0, 0.1, x.shape)

model = Network(10)
for _ in range(2000):
    loss = F.mean_squared_error(model(x), t)
    model.cleargrads()
    loss.backward()
    for p in model.params():
        p.data -= 0.1 * p.grad.data
print(model)
model.plot(x, to_file="step45.png")
print(f"loss {loss:.4f}; the model is drawn in step45.png")
assert loss < 0.02 and len(list(model.params())) == 4
