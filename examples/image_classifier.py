"""Train a classifier on a folder of images, and apply it to new ones.

    python examples/image_classifier.py train photos --hidden 10 10 --epochs 50
    python examples/image_classifier.py predict out/classifier.npz new.jpg

Classes come from subfolders (photos/cat/1.jpg) or from file names (photos/cat_1.jpg). With no
folder, `train` draws circles and crosses; `draw FOLDER` writes some to try `predict` on.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import dezero
import dezero.functions as F
from dezero.datasets import ImageFolder, load_image
from dezero.models import MLP
from dezero.optimizers import Adam
from dezero.utils.storage import atomic_write, user_path

LOSSES = {
    "cross-entropy": F.softmax_cross_entropy,
    "mse": lambda y, t: F.mean_squared_error(F.softmax(y), np.eye(y.shape[1], dtype=y.dtype)[t]),
}


class Classifier(dezero.Model):
    """An MLP on pixels. It keeps the scaling of its input, so that one file holds everything."""

    def __init__(self, sizes):
        self.mean = dezero.Parameter(None, requires_grad=False)
        self.std = dezero.Parameter(None, requires_grad=False)
        self.mlp = MLP(sizes, activation=F.leaky_relu)

    def forward(self, images):
        return self.mlp(F.flatten((images - self.mean) / self.std))


def draw(folder, count):
    """Write `count` circles, o_1.png..., and as many crosses, x_1.png..., no two alike."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{name}_{i + 1}.png" for i in range(count) for name in "ox"]
    if taken := [path for path in paths if path.exists()]:
        raise FileExistsError(f"{taken[0]} exists already: choose another folder")
    for path in paths:
        image = Image.new("L", (64, 64), np.random.randint(225, 256))
        pen, ink, width = ImageDraw.Draw(image), np.random.randint(80), np.random.randint(2, 7)
        centre, radii = np.random.uniform(25, 39, 2), np.random.uniform(14, 24, 2)
        if path.name.startswith("o"):
            pen.ellipse([*(centre - radii), *(centre + radii)], outline=ink, width=width)
        else:
            for slope in (1, -1):
                ends = (
                    centre + np.outer((-1, 1), radii * (1, slope)) + np.random.normal(0, 2, (2, 2))
                )
                pen.line(ends.ravel().tolist(), fill=ink, width=width)
        with atomic_write(path) as file:
            image.save(file, "PNG")


def read(folder, size):
    """All images (N, 3, size, size), their class ids (N,), and the names of the classes."""
    images = ImageFolder(folder, size)
    if len(images.classes) < 2:
        raise ValueError(f"{folder} holds only the class {images.classes[0]}: it takes two or more")
    return np.stack([images[i][0] for i in range(len(images))]), images.label, images.classes


def held_out(labels):
    """A mask of a random fifth of each class, rounded down."""
    mask = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        members = np.random.permutation(np.flatnonzero(labels == label))
        mask[members[: len(members) // 5]] = True
    return mask


def train(args):
    if args.out.is_dir():
        raise IsADirectoryError(f"--out must name a file, but {args.out} is a folder")
    args.out.parent.mkdir(parents=True, exist_ok=True)
    epochs = args.epochs or (20 if args.quick else 50)
    with tempfile.TemporaryDirectory() as drawings:
        if args.folder is None:
            draw(Path(drawings), 100 if args.quick else 300)
        x, t, classes = read(args.folder or drawings, args.size)
    print(", ".join(f"{n} of {name}" for name, n in zip(classes, np.bincount(t), strict=True)))

    def show(history):
        epoch, losses = history["epoch"][-1], history["loss"]
        if epoch in (1, epochs) or epoch % max(epochs // 10, 1) == 0:
            bar = "#" * min(round(40 * losses[-1] / (losses[0] or 1)), 50)
            print(f"epoch {epoch:4}  loss {losses[-1]:.6f}  {bar}")

    sizes, test = [*args.hidden, len(classes)], held_out(t)
    model, data = Classifier(sizes), (x[~test], t[~test])
    model.mean.data, model.std.data = data[0].mean(axis=0), data[0].std() + np.float32(1e-6)
    dezero.fit(model, data, LOSSES[args.loss], Adam(args.lr), epochs, on_epoch=show, progress=False)
    for name, mask in (("training", ~test), ("held-out", test)):
        if mask.any():
            right = dezero.predict(model, x[mask]).argmax(axis=1) == t[mask]
            print(f"accuracy on {len(right)} {name} images: {right.mean():.1%}")
    dezero.save_checkpoint(args.out, model, classes=classes, sizes=sizes, size=args.size)
    print(f"saved {args.out}")


def predict(args):
    saved = dezero.load_checkpoint(args.model)
    if not {"classes", "sizes", "size"} <= saved.keys():
        raise ValueError(f"{args.model} was not written by this program's train command")
    model, unread = Classifier(saved["sizes"]), 0
    dezero.load_checkpoint(args.model, model)
    for path in args.images:
        try:
            image = load_image(path, size=saved["size"])
        except (OSError, ValueError) as error:
            print(f"error: {error}", file=sys.stderr)
            unread += 1
            continue
        chances = F.softmax(dezero.predict(model, [image])).data[0]
        ranked = [f"{saved['classes'][i]} {chances[i]:.1%}" for i in np.argsort(-chances)]
        print(f"{path}: {', '.join(ranked)}")
    if unread:
        sys.exit(f"{unread} of {len(args.images)} images could not be read")


def positive(kind):
    def number(text):
        if not 0 < kind(text) < np.inf:
            raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
        return kind(text)

    return number


def arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands, count = parser.add_subparsers(required=True), positive(int)

    command = commands.add_parser("train", help="learn from a folder, and save one file")
    command.add_argument("folder", nargs="?", type=user_path)
    command.add_argument("--hidden", nargs="*", type=count, default=[64], help="layer widths")
    command.add_argument("--lr", type=positive(float), default=0.002, help="Adam's rate")
    command.add_argument("--epochs", type=count, help="50 by default")
    command.add_argument("--loss", choices=LOSSES, type=str.lower, default="cross-entropy")
    command.add_argument("--size", type=count, default=16, help="images are scaled to this square")
    command.add_argument("--seed", type=int, default=0)
    command.add_argument("--out", type=user_path, default="out/classifier.npz")
    command.add_argument("--quick", action="store_true", help="fewer drawings and epochs")
    command.set_defaults(run=train)

    command = commands.add_parser("predict", help="print the probability of each class")
    command.add_argument("model", type=user_path)
    command.add_argument("images", nargs="+", type=user_path)
    command.set_defaults(run=predict, seed=None)

    command = commands.add_parser("draw", help="write new circles and crosses to a folder")
    command.add_argument("folder", type=user_path)
    command.add_argument("--count", type=count, default=5, help="of each")
    command.add_argument("--seed", type=int)
    command.set_defaults(run=lambda args: draw(args.folder, args.count))
    return parser.parse_args()


def main():
    args = arguments()
    try:
        np.random.seed(args.seed)
        args.run(args)
    except (OSError, ValueError, FloatingPointError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
