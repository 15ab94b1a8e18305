"""Times an epoch over JPEG files with two workers and with none. Starting the workers counts."""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import dezero
from dezero import transforms as T

ROUNDS, BATCH, TARGET = 3, 32, 1.6


def write_photos(folder, count, size=(500, 375)):
    """Of the usual size in ImageNet, with coarse and fine detail."""
    rng = np.random.default_rng(0)
    for i in range(count):
        if i < 16:
            coarse = Image.fromarray(rng.integers(256, size=(24, 32, 3), dtype=np.uint8))
            pixels = np.asarray(coarse.resize(size)) + rng.normal(0, 12, (size[1], size[0], 3))
            photo = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
            photo.save(folder / f"{'ab'[i % 2]}_{i}.jpg", quality=90)
        else:
            source = folder / f"{'ab'[i % 2]}_{i % 16}.jpg"
            (folder / f"{'ab'[i % 2]}_{i}.jpg").write_bytes(source.read_bytes())


def epoch(make, workers):
    start = time.perf_counter()
    for _ in make(workers=workers):
        pass
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=2048)
    with tempfile.TemporaryDirectory() as folder:
        write_photos(Path(folder), parser.parse_args().files)
        transform = T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.ToArray()])
        make = partial(
            dezero.DataLoader, dezero.datasets.ImageFolder(folder, transform=transform), BATCH
        )
        none, two = np.median([(epoch(make, 0), epoch(make, 2)) for _ in range(ROUNDS)], axis=0)
    print(f"no workers {none:.2f} s, two workers {two:.2f} s per epoch")
    print(f"{none / two:.2f} times as fast; the target is {TARGET}")


if __name__ == "__main__":
    main()
