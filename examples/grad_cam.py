"""Grad-CAM (Selvaraju et al., 2017): where a ResNet finds the evidence for its likeliest classes.

Each of the last feature maps is weighted by the mean gradient of a class's logit over it.
"""

import argparse
import sys

import numpy as np
from matplotlib import cbook
from matplotlib.figure import Figure

import dezero
import dezero.functions as F
from dezero.datasets import read_image
from dezero.models import ResNet
from dezero.utils.figures import save_figure
from dezero.utils.storage import user_path


def grad_cam(model, maps, label):
    """The evidence (H, W) for one class in the feature maps (1, C, H, W), scaled to [0, 1]."""
    gradient = dezero.grad(lambda maps: model.classify(maps)[0, label])(maps)
    evidence = np.maximum((gradient.mean(axis=(2, 3), keepdims=True) * maps).sum(axis=1)[0], 0)
    return evidence / (evidence.max() or 1)


def plot(x, panels, path):
    """The network's input (3, H, W), then the same under each titled map."""
    low, high = x.min(axis=(1, 2)), x.max(axis=(1, 2))
    picture = (x.transpose(1, 2, 0) - low) / np.maximum(high - low, 1e-6)
    figure = Figure(figsize=(3 * (1 + len(panels)), 3.3), layout="constrained")
    first, *others = figure.subplots(1, 1 + len(panels))
    frame = {"extent": (0, 1, 0, 1)}
    first.imshow(picture, **frame)
    first.set(title="input", xticks=[], yticks=[])
    for axes, (title, evidence) in zip(others, panels.items(), strict=True):
        axes.imshow(picture.mean(axis=2), cmap="gray", **frame)
        axes.imshow(evidence, "inferno", alpha=0.6, interpolation="bicubic", clim=(0, 1), **frame)
        axes.set(title=title, xticks=[], yticks=[])
    save_figure(figure, path)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "image", nargs="?", type=user_path, help="by default, matplotlib's sample photo"
    )
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="a name or a folder")
    parser.add_argument("--classes", type=int, nargs="+", metavar="ID", help="by default the top 3")
    parser.add_argument("--out", type=user_path, default="out", help="where the picture goes")
    parser.add_argument(
        "--quick", action="store_true", help="a small image, random weights, offline"
    )
    args = parser.parse_args(argv)

    np.random.seed(0)
    try:
        image = read_image(args.image or cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
        model = ResNet(18) if args.quick else ResNet.from_pretrained(args.model)
        args.out.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    x = model.preprocess(image, 64 if args.quick else 224)
    with dezero.test_mode(), dezero.no_grad():
        maps = model.features(x[None]).data
        p = F.softmax(model.classify(maps)).data[0]
    labels = args.classes or np.argsort(-p)[:3]
    if not 0 <= min(labels) <= max(labels) < len(p):
        parser.error(f"--classes must be from 0 to {len(p) - 1}")
    panels = {f"class {i}: {p[i]:.1%}": grad_cam(model, maps, i) for i in labels}
    plot(x, panels, args.out / "grad_cam.png")
    print(*panels, f"wrote {args.out / 'grad_cam.png'}", sep="\n")


if __name__ == "__main__":
    main()
