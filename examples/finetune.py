"""Fine-tune a published ResNet-18 on a folder of images, with one subfolder per class.

The last stage and a new classifier are trained; a fifth of each class is held out to score them.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from tqdm import tqdm

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero.datasets import ArrayDataset, ImageFolder
from dezero.models import ResNet
from dezero.optimizers import Adam, CosineDecay
from dezero.utils.storage import atomic_write, user_path


def draw_shapes(folder, count=20):
    """Fill `folder` with discs and with bars, of random places and colours."""
    for name, (width, height) in {"disc": (24, 24), "bar": (6, 28)}.items():
        (folder / name).mkdir()
        for i in range(count):
            image, (x, y) = Image.new("RGB", (40, 40), "white"), np.random.randint(4, 10, 2)
            colour = tuple(np.random.randint(150, size=3).tolist())
            ImageDraw.Draw(image).ellipse((x, y, x + width, y + height), colour)
            image.save(folder / name / f"{i}.png")
    return folder


def split(images):
    """A training part and a held-out part, which read their images as they are needed."""
    held_out = np.zeros(len(images), bool)
    for label in range(len(images.classes)):
        members = np.random.permutation(np.flatnonzero(images.label == label))
        held_out[members[: (len(members) + 3) // 5]] = True
    if len(images.classes) < 2 or not held_out.any():
        raise ValueError(f"{images.root} needs two classes or more, of several images each")
    return [
        ArrayDataset(np.flatnonzero(part), images.label[part], transform=lambda i: images[i][0])
        for part in (~held_out, held_out)
    ]


def train(model, train_set, held_out, epochs, lr):
    loader = dezero.DataLoader(train_set, batch_size=16)
    optimizer = Adam(lr).setup(model)
    optimizer.set_schedule(CosineDecay(epochs * len(loader)))
    with dezero.test_mode():  # batch norm keeps its statistics, which small batches would spoil
        for epoch in range(1, epochs + 1):
            total = 0.0
            for x, t in tqdm(loader, f"epoch {epoch}", leave=False, disable=None):
                loss = F.softmax_cross_entropy(model(x), t)
                model.cleargrads()
                loss.backward()
                optimizer.update()
                total += float(loss) * len(t)
            with dezero.no_grad():
                batches = dezero.DataLoader(held_out, batch_size=16, shuffle=False)
                right = sum(np.sum(model(x).data.argmax(axis=1) == t) for x, t in batches)
            print(
                f"epoch {epoch}: loss {total / len(train_set):.4f}, "
                f"{right} of {len(held_out)} held-out images right",
                flush=True,
            )


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=user_path, help="by default, drawn shapes")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="a name or a folder")
    parser.add_argument("--size", type=int, default=224, help="of the images, in pixels")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=user_path, default="out", help="where the weights go")
    parser.add_argument(
        "--quick", action="store_true", help="small images, random weights, offline"
    )
    args = parser.parse_args(argv)
    if min(args.epochs, args.size) < 1 or not args.lr > 0:
        parser.error("--epochs, --size and --lr must be positive")

    np.random.seed(args.seed)
    size = 32 if args.quick else args.size
    with tempfile.TemporaryDirectory() as scratch:
        try:
            folder = args.folder or draw_shapes(Path(scratch))
            images = ImageFolder(folder, transform=lambda image: model.preprocess(image, size))
            parts = split(images)
            args.out.mkdir(parents=True, exist_ok=True)
            model = ResNet(18) if args.quick else ResNet.from_pretrained(args.model)
            model.freeze()
            model.res5.unfreeze()
            model.fc6 = L.Linear(len(images.classes))
            train(model, *parts, args.epochs, args.lr)
        except (OSError, ValueError) as error:
            sys.exit(f"error: {error}")
    model.save_weights(args.out / "finetuned.safetensors")
    with atomic_write(args.out / "classes.json") as file:
        file.write(json.dumps(images.classes, ensure_ascii=False).encode())
    print(f"wrote {args.out / 'finetuned.safetensors'} and {args.out / 'classes.json'}")


if __name__ == "__main__":
    main()
