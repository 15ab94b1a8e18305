"""Step 60: an LSTM.

A plain recurrent state is rewritten at every step, and old information fades. An LSTM adds a cell
that changes only as far as learned gates allow: c = forget · c + input · update. Values, and
gradients, can pass along it almost untouched. `SeqDataLoader` reads a sequence from several places
at once, so that each row of a batch continues the same row of the last. After training, the network
continues the wave from its own predictions.
"""

import matplotlib.pyplot as plt
import numpy as np

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero import optimizers
from dezero.dataloaders import SeqDataLoader
from dezero.datasets import ArrayDataset
from dezero.models import Sequential

np.random.seed(0)
times = np.arange(2001, dtype=np.float32)[:, None]
wave = np.sin(0.3 * times) * np.cos(0.1 * times)
loader = SeqDataLoader(ArrayDataset(wave[:-1], wave[1:]), batch_size=20)
lstm = L.LSTM(24)
model = Sequential(lstm, L.Linear(1))
optimizer = optimizers.Adam(0.02).setup(model)

for _ in range(60):
    lstm.reset_state()
    loss = 0
    for step, (x, t) in enumerate(loader, 1):
        loss += F.mean_squared_error(model(x), t)
        if step % 25 == 0:
            model.cleargrads()
            loss.backward()
            loss.unchain_backward()
            optimizer.update()
            loss = 0
    optimizer.alpha *= 0.96

lstm.reset_state()
with dezero.no_grad():
    guesses = [model(x[None]).data for x in wave[:40]]
    for _ in range(60):
        guesses.append(model(guesses[-1]).data)
dreamed = np.ravel(guesses[40:])
error = np.mean((dreamed - wave[41:101, 0]) ** 2)
print(f"the error over 60 steps on its own: {error:.4f}; see step60.png")
assert error < wave.var() / 4

plt.plot(wave[:101], label="the wave")
plt.plot(range(41, 101), dreamed, ".", label="continued by the LSTM")
plt.legend(loc="lower right")
plt.savefig("step60.png")
