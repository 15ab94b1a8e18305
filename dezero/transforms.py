"""Transforms of one sample: a Pillow image, or an array whose first axis is the channel.

Sizes are (width, height), as in Pillow; one number means a square.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from dezero import cuda, optional
from dezero.cuda import Array

Image: TypeAlias = Any
"""A `PIL.Image.Image`."""

Transform = Callable[[Any], Any]

BILINEAR = 2  # PIL.Image.BILINEAR, without importing Pillow


def identity(x: Any) -> Any:
    """The transform that changes nothing."""
    return x


class Compose:
    """Applies transforms one after another.

    >>> Compose([Flatten(), ToFloat(), Normalize(0, 2)])(np.array([[1], [2]]))
    array([0.5, 1. ], dtype=float32)
    """

    def __init__(self, transforms: Iterable[Transform] = ()) -> None:
        self.transforms = list(transforms)

    def __call__(self, x: Any) -> Any:
        for transform in self.transforms:
            x = transform(x)
        return x


class Convert:
    """Converts an image to a Pillow mode, such as "RGB" or "L", or to "BGR"."""

    def __init__(self, mode: str = "RGB") -> None:
        self.mode = mode

    def __call__(self, image: Image) -> Image:
        image = _image(self, image)
        if self.mode != "BGR":
            return convert(image, self.mode)
        return pillow().merge("RGB", convert(image, "RGB").split()[::-1])


class Resize:
    """Stretches an image to `size`. `mode` is one of Pillow's resampling filters."""

    def __init__(self, size: Any, mode: int = BILINEAR) -> None:
        self.size, self.mode = as_size("Resize", size), mode

    def __call__(self, image: Image) -> Image:
        return _image(self, image).resize(self.size, self.mode)


class CenterCrop:
    """Cuts `size` out of the middle of an image. A smaller image is padded with black."""

    def __init__(self, size: Any) -> None:
        self.size = as_size("CenterCrop", size)

    def __call__(self, image: Image) -> Image:
        width, height = self.size
        left, top = (_image(self, image).width - width) // 2, (image.height - height) // 2
        return image.crop((left, top, left + width, top + height))


class ToArray:
    """Turns an image into an array (C, H, W), without scaling it. An array is left as it is."""

    def __init__(self, dtype: Any = np.float32) -> None:
        self.dtype = dtype

    def __call__(self, image: Any) -> Array:
        if hasattr(image, "shape"):
            return image
        if _image(self, image).mode in ("1", "P"):  # their numbers are not brightnesses
            image = image.convert("L" if image.mode == "1" else "RGB")
        return np.atleast_3d(image).transpose(2, 0, 1).astype(self.dtype, order="C")


class ToPIL:
    """Turns an array (C, H, W) or (H, W) into an image, rounding and clipping to 0..255."""

    def __call__(self, array: Array) -> Image:
        x = cuda.as_numpy(array)
        if x.ndim != 2 and not (x.ndim == 3 and 1 <= len(x) <= 4):
            raise ValueError(f"ToPIL: needs (H, W), or (C, H, W) with C up to 4, not {x.shape}")
        if x.ndim == 3:
            x = x[0] if len(x) == 1 else x.transpose(1, 2, 0)
        return pillow().fromarray(np.rint(x.astype(float)).clip(0, 255).astype(np.uint8))


class _ArrayTransform:
    """States once what happens to a sample and to a batch, which has one more axis in front."""

    def __call__(self, x: Any) -> Any:
        if hasattr(x, "getbands"):  # an image, which NumPy would read with its channels last
            x = ToArray()(x)
        return self.apply(x if hasattr(x, "shape") else np.asarray(x), 0)

    def apply(self, x: Array, lead: int) -> Array:
        """Transform the samples that lie behind the first `lead` axes of `x`."""
        raise NotImplementedError


class Normalize(_ArrayTransform):
    """(x - mean) / std, each a number or one per channel. Integers become float64."""

    def __init__(self, mean: Any = 0, std: Any = 1) -> None:
        if not np.all(std):
            raise ValueError(f"Normalize: std must not be 0, but is {std}")
        self.mean, self.std = mean, std

    def apply(self, x: Array, lead: int) -> Array:
        x = x if x.dtype.kind == "f" else x.astype(np.float64)
        y = x - self._operand(self.mean, x, lead)
        y /= self._operand(self.std, x, lead)
        return y

    @staticmethod
    def _operand(value: Any, x: Array, lead: int) -> Any:
        if type(value) in (int, float):
            return value
        value, shape = cuda.get_array_module(x).asarray(value, x.dtype), x.shape[lead:]
        if value.ndim > len(shape) or (value.ndim == 1 and len(value) not in (1, shape[0])):
            raise ValueError(
                f"Normalize: statistics of shape {value.shape} do not fit a sample of shape "
                f"{shape}, whose first axis is the channel"
            )
        return value.reshape(-1, *[1] * (len(shape) - 1)) if value.ndim == 1 else value


class Flatten(_ArrayTransform):
    """Copies an array into one axis."""

    def apply(self, x: Array, lead: int) -> Array:
        return x.reshape(*x.shape[:lead], math.prod(x.shape[lead:])).copy()


class AsType(_ArrayTransform):
    """Copies an array as `dtype`."""

    def __init__(self, dtype: Any = np.float32) -> None:
        self.dtype = dtype

    def apply(self, x: Array, lead: int) -> Array:
        return x.astype(self.dtype)


ToFloat = AsType


class ToInt(AsType):
    """Copies an array as integers."""

    def __init__(self, dtype: Any = int) -> None:
        super().__init__(dtype)


class RandomHorizontalFlip(_ArrayTransform):
    """Mirrors an image, or an array (..., H, W), with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"RandomHorizontalFlip: p must be in [0, 1], not {p}")
        self.p = p

    def __call__(self, x: Any) -> Any:
        if hasattr(x, "shape"):
            return self.apply(x, 0)
        return x.transpose(pillow().FLIP_LEFT_RIGHT) if np.random.rand() < self.p else x

    def apply(self, x: Array, lead: int) -> Array:
        if x.ndim - lead < 2:
            raise ValueError(f"RandomHorizontalFlip: needs (..., H, W), not {x.shape[lead:]}")
        flip = np.random.random_sample(x.shape[:lead] + (1,) * (x.ndim - lead)) < self.p
        return np.where(cuda.get_array_module(x).asarray(flip), x[..., ::-1], x)


def batched(transform: Transform) -> Transform | None:
    """What transforms a whole batch of arrays as `transform` does each; None if nothing does.

    A subclass that has its own `__call__` gets None, like any other function.
    """
    given: Any = transform
    call = type(given).__call__
    if transform is identity or call is ToArray.__call__:
        return identity
    if call in (_ArrayTransform.__call__, RandomHorizontalFlip.__call__):
        return functools.partial(given.apply, lead=1)
    if call is Compose.__call__:
        parts: list[Any] = [batched(part) for part in given.transforms]
        return None if None in parts else Compose(parts)
    return None


def convert(image: Image, mode: str) -> Image:
    """`image.convert(mode)`, but 16 bits are scaled to 8, where Pillow would clip them."""
    if image.mode.startswith("I;16") and not mode.startswith(("I", "F")):
        image = pillow().fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    return image.convert(mode)


def as_size(name: str, size: Any) -> tuple[int, int]:
    """One positive integer or two as (width, height)."""
    sides = np.ravel(size)
    if sides.dtype.kind not in "iu" or len(sides) not in (1, 2) or sides.min() < 1:
        raise ValueError(
            f"{name}: size must be a positive integer or (width, height), not {size!r}"
        )
    return int(sides[0]), int(sides[-1])


def pillow() -> Any:
    """The module `PIL.Image`."""
    return optional.require("PIL.Image", "images")


def _image(transform: object, x: Any) -> Image:
    if not isinstance(x, pillow().Image):
        name, got = type(transform).__name__, type(x).__name__
        raise TypeError(f"{name}: needs a Pillow image, not {got}. ToPIL() makes one of an array")
    return x
