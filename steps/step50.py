"""Step 50: a DataLoader, and held-out data.

A DataLoader shuffles a Dataset and stacks its examples into batches; each `for` loop over it is one
epoch. A model can memorise what it trains on, so we judge it on examples that it has never seen.
"""

import numpy as np

import dezero
import dezero.functions as F
from dezero import DataLoader, optimizers
from dezero.models import MLP

train = DataLoader(dezero.datasets.Spiral(train=True), batch_size=30)
test = DataLoader(dezero.datasets.Spiral(train=False), batch_size=100, shuffle=False)
np.random.seed(0)
model = MLP((32, 32, 3), activation=F.relu)
optimizer = optimizers.Adam(0.01).setup(model)

for epoch in range(1, 61):
    for x, t in train:
        model.cleargrads()
        F.softmax_cross_entropy(model(x), t).backward()
        optimizer.update()
    if epoch % 10 == 0:
        with dezero.no_grad():
            accuracy = np.mean([F.accuracy(model(x), t).item() for x, t in test])
        print(f"epoch {epoch}: {accuracy:.1%} of the held-out points")
assert accuracy > 0.93
