"""Train a U-Net to mark the discs and squares in noisy images, which are drawn on the spot.

Both have the same brightness, so a pixel's class depends on the outline of its whole shape.
"""

import argparse

import numpy as np

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero.models import Sequential
from dezero.optimizers import Adam, CosineDecay

CLASSES = ("background", "disc", "square")


def block(channels):
    """Two of (3×3 convolution, batch norm, ReLU)."""
    layers = []
    for _ in range(2):
        layers += [L.Conv2d(channels, 3, pad="same", nobias=True), L.BatchNorm(), F.relu]
    return Sequential(*layers)


class UNet(dezero.Model):
    """Images (N, C, H, W) of any size to logits (N, classes, H, W)."""

    def __init__(self, classes, widths=(8, 16, 32)):
        self.down = [block(width) for width in widths]
        self.up = [block(width) for width in widths[-2::-1]]
        self.out = L.Conv2d(classes, kernel_size=1)

    def forward(self, x):
        skips = [self.down[0](x)]
        for layer in self.down[1:]:
            skips.append(layer(F.pooling(skips[-1], 2, 2)))
        x = skips.pop()
        for layer, skip in zip(self.up, reversed(skips), strict=True):
            x = F.interpolate(x, size=skip.shape[2:], mode="bilinear")
            x = layer(F.concatenate([x, skip], axis=1))
        return self.out(x)


def draw(count, size):
    """Images (count, 1, size, size) with a shape in each half, and the class of each pixel."""
    labels = np.zeros((count, size, size), int)
    rows, columns = np.mgrid[:size, :size] / size
    for label in labels:
        for middle in (0.25, 0.75):
            down, across = abs(rows - np.random.uniform(0.25, 0.75)), abs(columns - middle)
            kind, radius = np.random.choice([1, 2]), np.random.uniform(0.14, 0.22)
            distance = np.hypot(down, across) if kind == 1 else np.maximum(down, across)
            label[distance < radius] = kind
    return np.random.normal(labels[:, None] > 0, 0.25).astype(np.float32), labels


def loss(y, t):
    return F.softmax_cross_entropy(y, t, axis=1)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="use fewer and smaller images")
    args = parser.parse_args(argv)
    if args.epochs < 1:
        parser.error("--epochs must be at least 1")

    np.random.seed(args.seed)
    count, size, batch_size = (64, 18, 8) if args.quick else (400, 32, 8)
    train_set, (images, labels) = draw(count, size), draw(count // 4, size)
    model = UNet(len(CLASSES))
    optimizer = Adam(0.01).setup(model)
    optimizer.set_schedule(CosineDecay(args.epochs * count // batch_size))
    dezero.fit(
        model, train_set, loss=loss, optimizer=optimizer, epochs=args.epochs, batch_size=batch_size
    )

    found = dezero.predict(model, images).argmax(axis=1)
    for kind, name in enumerate(CLASSES):
        both, either = (found == kind) & (labels == kind), (found == kind) | (labels == kind)
        print(f"{name}: intersection over union {both.sum() / either.sum():.1%} on new images")


if __name__ == "__main__":
    main()
