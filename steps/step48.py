"""Step 48: classifying a spiral.

No straight line separates these three arms. We train on small random batches: each gives a rough
gradient for a fraction of the work, and many rough steps beat a few exact ones. One pass through
all the data is an epoch.
"""

import matplotlib.pyplot as plt
import numpy as np

import dezero
import dezero.functions as F
from dezero import optimizers
from dezero.models import MLP

x, t = dezero.datasets.get_spiral(train=True)
np.random.seed(0)
model = MLP((32, 32, 3), activation=F.relu)
optimizer = optimizers.Adam(0.01).setup(model)

for _ in range(100):
    for batch in np.random.permutation(len(x)).reshape(-1, 30):
        loss = F.softmax_cross_entropy(model(x[batch]), t[batch])
        model.cleargrads()
        loss.backward()
        optimizer.update()

grid = np.meshgrid(*[np.linspace(-1, 1, 150)] * 2)
with dezero.no_grad():
    accuracy = F.accuracy(model(x), t)
    regions = model(np.stack(grid, axis=-1)).data.argmax(axis=-1)
print(f"accuracy {accuracy:.1%}; the learned regions are in step48.png")
assert accuracy > 0.95

plt.contourf(*grid, regions, alpha=0.3)
plt.scatter(*x.T, c=t, s=12)
plt.savefig("step48.png")
