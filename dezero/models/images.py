"""Prepares a Pillow image by a checkpoint's own settings. Sizes are (width, height)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dezero.cuda import Array
from dezero.models.hub import Config
from dezero.transforms import BILINEAR, CenterCrop, Convert, Image, Normalize, ToArray, as_size

Size = tuple[int, int]

_MOST_PIXELS = 1 << 22
_FILTERS = {"nearest": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3, "box": 4, "hamming": 5}
_PROCESSORS = ["ViTImageProcessor" + kind for kind in ("", "Fast", "Pil")]
_PROCESSORS += ["ViTFeatureExtractor", "DeiTFeatureExtractor", "DeiTImageProcessor"]


def as_in_timm(image: Image, settings: Config, size: Any = None) -> Array:
    """float32 (C, H, W), by a `pretrained_cfg`. The defaults are those of timm's newer ResNets."""
    channels, height, width = settings.value("input_size", (3, 224, 224))
    crop = as_size("preprocess", (width, height) if size is None else size)
    image = _with_channels(image, channels)
    share = settings.number("crop_pct", 0.95)
    resized = int(crop[0] / share), int(crop[1] / share)
    if settings.choice("crop_mode", ["center", "squash"], "center") == "center":
        resized = _covering(image.size, resized)
    resample = _FILTERS[settings.choice("interpolation", _FILTERS, "bicubic")]
    x = ToArray()(_resize_and_crop(image, resized, crop, resample, round)) / 255
    mean = settings.value("mean", (0.485, 0.456, 0.406))
    return Normalize(mean, settings.value("std", (0.229, 0.224, 0.225)))(x)


def as_in_transformers(image: Image, settings: Config, channels: int) -> Array:
    """float32 (C, H, W), by the preprocessor_config.json of a ViT."""
    kind = (
        "image_processor_type" if "image_processor_type" in settings else "feature_extractor_type"
    )
    settings.choice(kind, _PROCESSORS, _PROCESSORS[0])
    settings.expect(do_pad=False)
    image = _with_channels(image, channels)
    resized = _size(settings, "size", image) if settings.value("do_resize", True) else image.size
    crop = _size(settings, "crop_size", image) if settings.get("do_center_crop") else resized
    resample = settings.choice("resample", _FILTERS.values(), BILINEAR)
    x = ToArray()(_resize_and_crop(image, resized, crop, resample, int))
    if settings.value("do_rescale", True):
        x = x * np.float32(settings.number("rescale_factor", 1 / 255))
    if settings.value("do_normalize", True):
        x = Normalize(settings.value("image_mean", 0.5), settings.value("image_std", 0.5))(x)
    return x


def _with_channels(image: Image, channels: int) -> Image:
    if channels not in (1, 3):
        raise ValueError(f"preprocess: the model takes {channels} channels, not grey or RGB")
    return Convert("L" if channels == 1 else "RGB")(image)


def _size(settings: Config, key: str, image: Image) -> Size:
    size = settings.value(key, 224)
    if not isinstance(size, dict):
        return as_size(key, size)[::-1]
    given = {name for name, value in size.items() if value is not None}
    if given == {"height", "width"}:
        return as_size(key, (size["width"], size["height"]))
    if given == {"shortest_edge"}:
        return _covering(image.size, as_size(key, size["shortest_edge"]))
    raise settings.refusal(key, "DeZero implements only a height and a width, or a shortest_edge")


def _covering(size: Size, least: Size) -> Size:
    """The smallest size with the proportions of `size` that covers `least`."""
    if size[0] * least[1] <= size[1] * least[0]:
        return least[0], least[0] * size[1] // size[0]
    return least[1] * size[0] // size[1], least[1]


def _resize_and_crop(
    image: Image, resized: Size, crop: Size, resample: int, rounded: Callable[[float], int]
) -> Image:
    """The middle of the resized image."""
    if crop[0] > resized[0] or crop[1] > resized[1]:
        return CenterCrop(crop)(image.resize(resized, resample))
    corner = np.array(
        [rounded((whole - part) / 2) for whole, part in zip(resized, crop, strict=True)]
    )
    box = np.array([corner, corner + crop])
    if resized[0] * resized[1] <= _MOST_PIXELS:
        return image.resize(resized, resample).crop(tuple(box.ravel()))
    # Of a very long image, only the middle is computed. A few pixels may be rounded the other way.
    return image.resize(crop, resample, tuple((box * image.size / resized).ravel()))
