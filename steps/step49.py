"""Step 49: a Dataset.

Real data may not fit in memory, and usually needs preparing. A Dataset promises only a length and
an example for each index, so it can read or make its examples on demand. A transform is applied to
each on the way out.
"""

import numpy as np

import dezero.functions as F
from dezero import Dataset, optimizers
from dezero.models import MLP


class Rings(Dataset):
    """Points on two rings. None is stored: an index is the seed that makes its point."""

    def __len__(self):
        return 10**9

    def __getitem__(self, index):
        rng, label = np.random.default_rng(index), index % 2
        angle, radius = rng.uniform(0, 2 * np.pi), rng.normal(10 + 10 * label, 1)
        return self.transform(radius * np.array([np.cos(angle), np.sin(angle)])), label


def random_batch(dataset, size):
    examples = [dataset[index] for index in np.random.randint(len(dataset), size=size)]
    return map(np.array, zip(*examples, strict=True))


np.random.seed(0)
rings = Rings(transform=lambda point: point / 20)
model = MLP((16, 2), activation=F.relu)
optimizer = optimizers.Adam(0.03).setup(model)
for _ in range(200):
    x, t = random_batch(rings, 30)
    model.cleargrads()
    F.softmax_cross_entropy(model(x), t).backward()
    optimizer.update()

x, t = random_batch(rings, 500)
accuracy = F.accuracy(model(x), t)
print(f"{accuracy:.1%} right on new points, having seen 6,000 of {len(rings):,}")
assert accuracy > 0.97
