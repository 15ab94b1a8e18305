"""Phase retrieval: recover a complex image from the brightness of its diffraction patterns.

A detector measures |FFT(mask * image)| and loses the phase. With a few random masks the patterns
still determine the image, up to one common phase. The simulation is ordinary NumPy code, and
gradient descent through it solves the inverse problem.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from tqdm import trange

import dezero
from dezero.optimizers import Adam
from dezero.utils.figures import save_figure
from dezero.utils.storage import user_path

MASKS, NOISE = 6, 0.01


def specimen(size):
    """A ring that absorbs light, and a bump that only delays it: a camera would not see that."""
    x, y = np.meshgrid(*[np.linspace(-1, 1, size)] * 2)
    ring = np.exp(-(((np.hypot(x, y) - 0.7) / 0.1) ** 2))
    bump = np.exp(-((x - 0.2) ** 2 + y**2) / 0.1)
    return (1 - 0.6 * ring) * np.exp(2j * bump)


def patterns(image, masks):
    """The amplitudes (MASKS, N, N) that reach the detector from an image (N, N)."""
    return np.abs(np.fft.fft2(masks * image, norm="ortho"))


def recover(measured, masks, steps):
    model = dezero.Layer()
    model.image = dezero.Parameter(np.ones(measured.shape[1:], complex))
    optimizer = Adam().setup(model)
    for step in trange(steps, leave=False):
        optimizer.alpha = 0.1 * (1 - step / steps)
        loss = np.sum((patterns(model.image, masks) - measured) ** 2)
        model.cleargrads()
        loss.backward()
        optimizer.update()
    return model.image.data


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="32 x 32 pixels, not 128 x 128")
    parser.add_argument("--out", type=user_path, default="out", help="where the picture goes")
    args = parser.parse_args()

    random = np.random.default_rng(0)
    truth = specimen(32 if args.quick else 128)
    masks = np.exp(2j * np.pi * random.random((MASKS, *truth.shape)))
    measured = patterns(truth, masks) + NOISE * random.standard_normal(masks.shape)

    found = recover(measured, masks, steps=200)
    found = found * np.exp(1j * np.angle(np.vdot(found, truth)))  # the phase that nothing measures
    print(f"relative error {np.linalg.norm(found - truth) / np.linalg.norm(truth):.4f}")

    pictures = {
        "true amplitude": abs(truth),
        "true phase": np.angle(truth),
        "a measured pattern": measured[0],
        "recovered amplitude": abs(found),
        "recovered phase": np.angle(found),
        "error": abs(found - truth),
    }
    figure = Figure(figsize=(10, 6), layout="constrained")
    for axes, (title, picture) in zip(figure.subplots(2, 3).flat, pictures.items(), strict=True):
        figure.colorbar(axes.imshow(picture))
        axes.set(title=title, xticks=[], yticks=[])
    args.out.mkdir(parents=True, exist_ok=True)
    save_figure(figure, args.out / "phase_retrieval.png")
    print(f"wrote {args.out / 'phase_retrieval.png'}")


if __name__ == "__main__":
    main()
