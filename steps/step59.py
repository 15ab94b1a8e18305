"""Step 59: a recurrent network.

One sample of a wave does not say whether it is rising or falling; that takes memory. A recurrent
layer feeds its last output back in with each input, so its graph grows along the sequence. To keep
the graph short we update every 20 steps and cut it with `unchain_backward`. The state's value
carries on, but its history is dropped.
"""

import numpy as np

import dezero.functions as F
import dezero.layers as L
from dezero import Layer, optimizers
from dezero.models import Sequential


class RNN(Layer):
    def __init__(self, size):
        super().__init__()
        self.x2h, self.h2h = L.Linear(size), L.Linear(size, nobias=True)
        self.h = None

    def forward(self, x):
        self.h = F.tanh(self.x2h(x) if self.h is None else self.x2h(x) + self.h2h(self.h))
        return self.h


np.random.seed(0)
wave = np.sin(0.4 * np.arange(401)).reshape(-1, 1, 1)
rnn = RNN(16)  # L.RNN is the same.
model = Sequential(rnn, L.Linear(1))
optimizer = optimizers.Adam(0.005).setup(model)
for _ in range(15):
    rnn.h = None
    for start in range(0, 400, 20):
        errors = [
            F.mean_squared_error(model(wave[i]), wave[i + 1]) for i in range(start, start + 20)
        ]
        loss = sum(errors) / 20
        model.cleargrads()
        loss.backward()
        loss.unchain_backward()
        optimizer.update()

memoryless = np.sin(0.4) ** 2 / 2  # the least error of any guess from one sample
print(f"error {loss:.5f}; without memory it could not be below {memoryless:.5f}")
assert loss < memoryless / 10
