"""Times an epoch of DataLoader over 60,000 images beside training a 784-1000-10 MLP on them."""

import time

import numpy as np

import dezero
import dezero.functions as F
from dezero import transforms as T
from dezero.datasets import ArrayDataset

ROUNDS, BATCH, TARGET = 5, 100, 0.2


def seconds(step, batches):
    start = time.perf_counter()
    for x, t in batches:
        step(x, t)
    return time.perf_counter() - start


def main():
    images = np.random.randint(256, size=(60_000, 1, 28, 28), dtype=np.uint8)
    labels = np.random.randint(10, size=60_000)
    transform = T.Compose([T.Flatten(), T.ToFloat(), T.Normalize(0.0, 255.0)])  # MNIST's default
    loader = dezero.DataLoader(ArrayDataset(images, labels, transform), BATCH)
    model = dezero.models.MLP((1000, 10), F.relu)
    optimizer = dezero.optimizers.SGD().setup(model)

    def train(x, t):
        model.cleargrads()
        F.softmax_cross_entropy(model(x), t).backward()
        optimizer.update()

    batches = list(loader)
    seconds(train, batches[:20])
    rounds = [(seconds(lambda x, t: None, loader), seconds(train, batches)) for _ in range(ROUNDS)]
    loading, training = np.median(rounds, axis=0)
    print(f"loading {loading:.3f} s, training {training:.3f} s per epoch")
    print(f"ratio {loading / training:.3f}; the target is under {TARGET}")


if __name__ == "__main__":
    main()
