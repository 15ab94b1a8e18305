"""What vae.py and gan.py share: their options, their images, and a picture of the results."""

import argparse

import numpy as np
from PIL import Image

from dezero.datasets import load_idx
from dezero.utils.storage import atomic_write, user_path


def setup(description):
    """The command line's options, and the images (N, H, W) that they ask for, in [0, 1]."""
    parser = argparse.ArgumentParser(
        description=description,
        epilog="Without --data, the images are the 1,797 digits that come with scikit-learn.",
    )
    parser.add_argument("--data", type=user_path, metavar="DIR", help="a folder of IDX files")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=user_path, default="out", help="where the pictures go")
    parser.add_argument("--quick", action="store_true", help="train for a few seconds only")
    args = parser.parse_args()
    if args.epochs is not None and args.epochs < 1:
        parser.error("--epochs must be at least 1")
    np.random.seed(args.seed)
    try:
        args.out.mkdir(parents=True, exist_ok=True)
        images = load_idx(args.data)[0] if args.data else _digits()
    except (OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")
    if len(images) < 100 or images.ndim != 3 or not images.any():
        parser.exit(1, f"error: it takes 100 gray images that are not blank, not {images.shape}\n")
    images = np.random.permutation(images)[: 1800 if args.quick else None].astype(np.float32)
    return args, images / images.max()


def _digits():
    from sklearn.datasets import load_digits

    return load_digits().images


def noise(*shape):
    return np.random.standard_normal(shape).astype(np.float32)


def save_grid(rows, shape, path):
    """Draw images of `shape`, given as (rows, columns, pixels), dark on white."""
    images = np.clip(rows, 0, 1).reshape(len(rows), -1, *shape)
    grid = np.vstack([np.hstack(row) for row in np.pad(images, [(0, 0), (0, 0), (1, 1), (1, 1)])])
    picture = Image.fromarray((255 * (1 - grid)).astype(np.uint8))
    zoom = max(800 // picture.width, 1)
    with atomic_write(path) as file:
        picture.resize((zoom * picture.width, zoom * picture.height), Image.NEAREST).save(
            file, "PNG"
        )
    print(f"wrote {path}")
