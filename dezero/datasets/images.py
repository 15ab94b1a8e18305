"""Reads an image file as a viewer would show it."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from dezero import optional
from dezero.cuda import Array
from dezero.transforms import BILINEAR, Image, ToArray, as_size, pillow
from dezero.utils.storage import PathLike, user_path

_DIM = 1 << 12
"""Many cameras and scanners fill only 12 of 16 bits."""


def read_image(path: PathLike, mode: str = "RGB", size: Any = None) -> Image:
    """A Pillow image of 8 bits, upright by its EXIF data, with white behind what is transparent.

    Args:
        path: The file. If it is broken, the ValueError names it.
        mode: "RGB", or "L" for gray.
        size: Stretch it to (width, height), or to a square.
    """
    check_mode("read_image", mode)
    size = None if size is None else as_size("read_image", size)
    library, operations = pillow(), optional.require("PIL.ImageOps", "images")
    with open(user_path(path), "rb") as file:
        try:
            image = library.open(file)
            if size is not None:
                image.draft(None, (2 * max(size),) * 2)  # a large JPEG decodes at a smaller scale
            upright = operations.exif_transpose(image)
            scaled = _eight_bits(upright, image.format)
            image = _opaque(scaled).convert(mode)
        except Exception as error:  # Pillow's decoders raise many kinds
            unknown = isinstance(error, library.UnidentifiedImageError)
            cause = "Pillow does not know its format" if unknown else error
            raise ValueError(f"{path} is not a readable image: {cause}") from error
    if upright.mode[0] == "I" and np.max(upright) > np.max(scaled) and np.max(upright) < _DIM:
        warnings.warn(  # It names the folder, so that it shows once for a dataset.
            f"an image of 16 bits in {Path(path).parent} has only values below {_DIM} of 65535, so "
            "it reads as almost black. Rescale such images, or read them with Pillow yourself",
            stacklevel=2,
        )
    return image if size is None else image.resize(size, BILINEAR)


def load_image(path: PathLike, mode: str = "RGB", size: Any = None) -> Array:
    """`read_image` as float32 (C, H, W) in [0, 1], like an item of `ImageFolder`."""
    return unit_range(read_image(path, mode, size))


def unit_range(image: Image) -> Array:
    """An image of 8 bits as float32 (C, H, W) in [0, 1]."""
    return ToArray()(image) / 255


def check_mode(name: str, mode: str) -> None:
    """Raise unless `mode` is one that `read_image` gives."""
    if mode not in ("RGB", "L"):
        raise ValueError(f"{name}: mode must be 'RGB', or 'L' for gray, not {mode!r}")


def _eight_bits(image: Image, format_name: str) -> Image:
    """Scale integers and floats to 8 bits. Pillow would clip both at 255."""
    if image.mode[0] not in "IF":
        return image
    values = np.asarray(image)
    white = 1 if image.mode == "F" else 65535
    if image.mode == "I" and format_name == "TIFF" and values.max() <= 255:
        white = 255  # 32 bits have no white of their own: this is an array saved with no cast
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values, {values.min()} to {values.max()}, are not in [0, {white}]")
    gray = np.rint(values * (255 / white)).astype(np.uint8)
    if "transparency" in image.info:
        gray[values == image.info["transparency"]] = 255
    return pillow().fromarray(gray)


def _opaque(image: Image) -> Image:
    if image.mode not in ("RGBA", "LA", "PA", "P") and "transparency" not in image.info:
        return image
    white = pillow().new("RGBA", image.size, "white")
    return pillow().alpha_composite(white, image.convert("RGBA"))
