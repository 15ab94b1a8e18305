"""Train a small convolutional network on Fashion-MNIST and report its test accuracy.

The data are downloaded once, unless --data names a folder that holds the four IDX files.
"""

import argparse
import sys

import numpy as np
from tqdm import tqdm

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero.datasets import ArrayDataset, FashionMNIST
from dezero.optimizers import Adam, CosineDecay, WarmUp
from dezero.transforms import Compose, Normalize, ToFloat
from dezero.utils.storage import user_path


class CNN(dezero.Model):
    """Images (N, C, H, W) to the logits of ten classes."""

    def __init__(self):
        self.conv1 = L.Conv2d(32, kernel_size=3, pad=1)
        self.conv2 = L.Conv2d(64, kernel_size=3, pad=1)
        self.hidden = L.Linear(128)
        self.out = L.Linear(10)

    def forward(self, x):
        x = F.relu(F.pooling(self.conv1(x), 2, 2))  # pooling first leaves ReLU a quarter to do
        x = F.relu(F.pooling(self.conv2(x), 2, 2))
        x = F.relu(self.hidden(F.dropout(F.flatten(x), 0.2)))
        return self.out(x)


def fashion_mnist(folder):
    """The training set and the test set, with pixels of mean 0 and variance 1."""
    standardize = Compose([ToFloat(), Normalize(73.0, 90.0)])
    return [FashionMNIST(train, standardize, root=folder) for train in (True, False)]


def noisy_bars(count):
    """Images of 12×12 pixels, whose class is the direction of a bar through the middle."""
    labels = np.random.randint(10, size=count)
    angles = np.pi * labels[:, None, None, None] / 10
    down, across = np.mgrid[-5.5:6, -5.5:6]
    bars = abs(down * np.cos(angles) - across * np.sin(angles)) < 1
    return ArrayDataset(np.random.normal(2.0 * bars, 0.5).astype(np.float32), labels)


def accuracy(model, dataset):
    loader = dezero.DataLoader(dataset, batch_size=200, shuffle=False)
    with dezero.test_mode(), dezero.no_grad():
        return sum(float(F.accuracy(model(x), t)) * len(t) for x, t in loader) / len(dataset)


def train(model, train_set, test_set, epochs):
    loader = dezero.DataLoader(train_set, batch_size=64)
    steps = epochs * len(loader)
    optimizer = Adam(3e-3).setup(model)
    optimizer.set_schedule(WarmUp(steps // 10, then=CosineDecay(steps - steps // 10)))
    for epoch in range(1, epochs + 1):
        total = 0.0
        for x, t in tqdm(loader, f"epoch {epoch}", leave=False, disable=None):
            loss = F.softmax_cross_entropy(model(x), t)
            model.cleargrads()
            loss.backward()
            optimizer.update()
            total += float(loss) * len(t)
        mean, score = total / len(train_set), accuracy(model, test_set)
        print(f"epoch {epoch}: loss {mean:.4f}, test accuracy {score:.2%}", flush=True)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=user_path, metavar="DIR", help="a folder of IDX files")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="learn drawn bars instead, offline")
    args = parser.parse_args(argv)
    if args.epochs < 1:
        parser.error("--epochs must be at least 1")

    np.random.seed(args.seed)
    try:
        sets = (noisy_bars(320), noisy_bars(200)) if args.quick else fashion_mnist(args.data)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    train(CNN(), *sets, args.epochs)


if __name__ == "__main__":
    main()
