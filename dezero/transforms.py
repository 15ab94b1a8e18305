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
from dezero.dtypes import as_float, is_integer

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
        x = as_float(x)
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


class RandomCrop(_ArrayTransform):
    """Cuts `size` out of an image, or an array (..., H, W), at a random place.

    First it adds `padding` pixels of the value `fill` on every side.
    """

    def __init__(self, size: Any, padding: int = 0, fill: float = 0) -> None:
        if not isinstance(padding, int | np.integer) or padding < 0:
            raise ValueError(f"RandomCrop: padding must be a number of pixels, not {padding!r}")
        self.size, self.padding, self.fill = as_size("RandomCrop", size), padding, fill

    def __call__(self, x: Any) -> Any:
        if hasattr(x, "shape"):
            return self.apply(x, 0)
        left, top = self._corners((), *_image(self, x).size) - self.padding
        result = x.crop((0, 0, *self.size))  # of the same mode and palette
        bands = len(x.getbands())
        result.paste(self.fill if bands == 1 else (self.fill,) * bands, (0, 0, *self.size))
        result.paste(x, (-int(left), -int(top)))
        return result

    def apply(self, x: Array, lead: int) -> Array:
        if x.ndim - lead < 2:
            raise ValueError(f"RandomCrop: needs (..., H, W), not {x.shape[lead:]}")
        corners = self._corners(x.shape[:lead], x.shape[-1], x.shape[-2])
        xp, (width, height) = cuda.get_array_module(x), self.size
        sides = [(0, 0)] * (x.ndim - 2) + [(self.padding, self.padding)] * 2
        padded = xp.pad(x, sides, constant_values=self.fill)
        result = xp.empty((*x.shape[:-2], height, width), x.dtype)
        for i in np.ndindex(x.shape[:lead]):
            left, top = corners[i]
            result[i] = padded[i][..., top : top + height, left : left + width]
        return result

    def _corners(self, shape: tuple[int, ...], width: int, height: int) -> Array:
        room = np.array([width, height]) + 2 * self.padding - self.size
        if room.min() < 0:
            raise ValueError(
                f"RandomCrop: cannot cut {self.size} out of {(width, height)} with padding "
                f"{self.padding}. Sizes are (width, height), and arrays are (C, H, W)"
            )
        return (np.random.random_sample((*shape, 2)) * (room + 1)).astype(int)


class RandomResizedCrop:
    """Cuts a random box out of an image, or an array (..., H, W), and stretches it to `size`.

    Args:
        size: Of the result.
        scale: The least and the most of the area that the box covers.
        ratio: The least and the most of its width divided by its height.
        mode: One of Pillow's resampling filters.
    """

    def __init__(
        self, size: Any, scale: Any = (0.08, 1.0), ratio: Any = (3 / 4, 4 / 3), mode: int = BILINEAR
    ) -> None:
        self.size, self.mode = as_size("RandomResizedCrop", size), mode
        for name, bounds in {"scale": scale, "ratio": ratio}.items():
            if np.shape(bounds) != (2,) or not 0 < bounds[0] <= bounds[1] < math.inf:
                raise ValueError(
                    f"RandomResizedCrop: {name} must be (least, most), above 0, not {bounds!r}"
                )
        self.scale, self.ratio = scale, ratio

    def __call__(self, x: Any) -> Any:
        if not hasattr(x, "shape"):
            return self._stretch(_image(self, x), self._box(*x.size))
        if x.ndim < 2:
            raise ValueError(f"RandomResizedCrop: needs (..., H, W), not {x.shape}")
        box = self._box(x.shape[-1], x.shape[-2])
        planes = cuda.as_numpy(x).reshape(-1, *x.shape[-2:]).astype(np.float32)
        y = np.array([self._stretch(pillow().fromarray(plane), box) for plane in planes])
        y = y.round().clip(planes.min(), planes.max()) if is_integer(x.dtype) else y
        return cuda.get_array_module(x).asarray(y.reshape(x.shape[:-2] + y.shape[1:]), x.dtype)

    def _stretch(self, image: Image, box: tuple[int, ...]) -> Image:
        return image.crop(box).resize(self.size, self.mode)

    def _box(self, width: int, height: int) -> tuple[int, ...]:
        for _ in range(10):
            area = width * height * np.random.uniform(*self.scale)
            ratio = math.exp(np.random.uniform(*np.log(self.ratio)))
            w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < w <= width and 0 < h <= height:
                left, top = np.random.randint(width - w + 1), np.random.randint(height - h + 1)
                return left, top, left + w, top + h
        # No box has fitted, so take the largest in the middle whose ratio is allowed.
        w = min(width, math.ceil(height * self.ratio[1]))
        h = min(height, math.ceil(width / self.ratio[0]))
        return (width - w) // 2, (height - h) // 2, (width + w) // 2, (height + h) // 2


class ColorJitter:
    """Changes brightness, contrast, saturation and hue by random amounts, in a random order.

    It takes an RGB or gray image, or an array (C, H, W) of uint8, or of floats in [0, 1].

    Args:
        brightness: The factor is drawn from 1 ± this, or from a pair (least, most).
        contrast: The same.
        saturation: The same.
        hue: The turn of the colour wheel is drawn from ± this, which is at most 0.5, or a pair.
    """

    def __init__(
        self, brightness: Any = 0, contrast: Any = 0, saturation: Any = 0, hue: Any = 0
    ) -> None:
        self.ranges: dict[str, tuple[float, float]] = {}
        given = {"brightness": brightness, "contrast": contrast, "saturation": saturation}
        for name, amount in (given | {"hue": hue}).items():
            middle, least, most = (0, -0.5, 0.5) if name == "hue" else (1, 0, math.inf)
            low, high = (
                amount if np.ndim(amount) else (max(middle - amount, least), middle + amount)
            )
            if not least <= low <= high <= most:
                raise ValueError(f"ColorJitter: {name}={amount} is no range in [{least}, {most}]")
            if not low == high == middle:
                self.ranges[name] = low, high

    def __call__(self, x: Any) -> Any:
        if not hasattr(x, "shape"):
            image = x if _image(self, x).mode == "L" else convert(x, "RGB")
            return ToPIL()(self(ToArray(np.uint8)(image)))
        white = 255 if x.dtype == np.uint8 else 1
        if x.ndim != 3 or len(x) not in (1, 3) or not 0 <= x.min() <= x.max() <= white:
            raise ValueError(
                f"ColorJitter: needs (1 or 3, H, W) of uint8 or in [0, 1], not {x.dtype} {x.shape} "
                f"in [{x.min()}, {x.max()}]. Put it before ToArray, ToFloat and Normalize"
            )
        y = x.astype(np.float32) / white
        for name in np.random.permutation(list(self.ranges)):
            amount = np.random.uniform(*self.ranges[name])
            if name == "hue":
                y = _turn_hue(y, amount) if len(y) == 3 else y
                continue
            gray = y[0] if len(y) == 1 else 0.299 * y[0] + 0.587 * y[1] + 0.114 * y[2]
            neutral = {"brightness": 0, "contrast": gray.mean(), "saturation": gray}[name]
            y = (neutral + amount * (y - neutral)).clip(0, 1)
        return ((y * white).round() if white > 1 else y).astype(x.dtype)


def _turn_hue(rgb: Array, turn: float) -> Array:
    """Hue counts sixths of the wheel. A pixel's largest and smallest channel keep their values."""
    (r, g, b), top = rgb, rgb.max(axis=0)
    chroma = top - rgb.min(axis=0)
    hue = np.where(top == r, g - b, np.where(top == g, b - r + 2 * chroma, r - g + 4 * chroma))
    hue = hue / np.maximum(chroma, 1e-12) + 6 * turn
    places = np.stack([(hue + start) % 6 for start in (5, 3, 1)])
    return top - chroma * np.minimum(places, 4 - places).clip(0, 1)


def may_draw(transform: Transform) -> bool:
    """False if `transform` is known to draw no random numbers."""
    if type(transform) is Compose:
        return any(map(may_draw, transform.transforms))
    fixed = (ToArray, Normalize, Flatten, AsType, ToInt)
    return transform is not identity and type(transform) not in fixed


def batched(transform: Transform) -> Transform | None:
    """What transforms a whole batch of arrays as `transform` does each; None if nothing does.

    A subclass that has its own `__call__` gets None, like any other function.
    """
    given: Any = transform
    call = type(given).__call__
    if transform is identity or call is ToArray.__call__:
        return identity
    if call in (_ArrayTransform.__call__, RandomHorizontalFlip.__call__, RandomCrop.__call__):
        return functools.partial(given.apply, lead=1)
    if call is Compose.__call__:
        parts: list[Any] = [batched(part) for part in given.transforms]
        return None if None in parts else Compose(parts)
    return None


def convert(image: Image, mode: str) -> Image:
    """`image.convert(mode)`, but 16 bits are scaled to 8, where Pillow would clip them."""
    wide = image.mode.startswith("I;16") or (image.mode == "I" and np.max(image) > 255)
    if wide and not mode.startswith(("I", "F")):
        image = pillow().fromarray(np.rint(np.asarray(image) / 257).clip(0, 255).astype(np.uint8))
    return image.convert(mode)


def as_size(name: str, size: Any) -> tuple[int, int]:
    """One positive integer or two as (width, height)."""
    sides = np.ravel(size)
    if not is_integer(sides.dtype) or len(sides) not in (1, 2) or sides.min() < 1:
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
