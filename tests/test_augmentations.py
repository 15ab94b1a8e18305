import colorsys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dezero import transforms as T

ImageEnhance = pytest.importorskip("PIL.ImageEnhance")
X = np.random.RandomState(0).randint(1, 256, (3, 12, 16), np.uint8)
IMAGE, as_array = T.ToPIL()(X), T.ToArray(np.uint8)


def test_a_crop_reaches_every_place_and_no_other():
    x = np.arange(1, 7).reshape(1, 2, 3)
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1)], constant_values=9)
    want = {padded[:, i : i + 2, j : j + 3].tobytes() for i in range(3) for j in range(3)}
    crops = T.batched(T.RandomCrop((3, 2), padding=1, fill=9))(np.stack([x] * 200))
    assert {crop.tobytes() for crop in crops} == want


@pytest.mark.parametrize(
    "transform",
    [T.RandomCrop((15, 9), 4, 7), T.RandomResizedCrop((5, 7)), T.ColorJitter(0.4, 0.4, 0.4, 0.1)],
)
def test_images_and_arrays_agree(transform):
    for seed in range(5):
        np.random.seed(seed)
        of_image = as_array(transform(IMAGE))
        np.random.seed(seed)
        of_array = transform(X)
        assert of_array.dtype == np.uint8
        assert_allclose(of_array.astype(int), of_image, atol=1)


def test_a_resized_crop_keeps_to_its_scale_and_ratio():
    grid = np.indices((100, 200)).astype(np.float32)
    crop = T.RandomResizedCrop(200, (0.1, 0.3), (1, 2), mode=0)
    heights, widths = np.transpose([np.ptp(crop(grid), axis=(1, 2)) + 1 for _ in range(100)])
    for values, least, most in (heights * widths / 20_000, 0.1, 0.3), (widths / heights, 1, 2):
        assert_allclose([values.min(), values.max()], [least, most], 0.1)
    middle = T.RandomResizedCrop(100, (1, 1), (1, 1))(grid)  # no such box fits
    assert_array_equal(middle, grid[:, :, 50:150])


@pytest.mark.parametrize(
    ("name", "theirs"),
    [("brightness", "Brightness"), ("contrast", "Contrast"), ("saturation", "Color")],
)
def test_jitter_is_pillows(name, theirs):
    want = as_array(getattr(ImageEnhance, theirs)(IMAGE).enhance(1.3))
    assert_allclose(T.ColorJitter(**{name: (1.3, 1.3)})(X / 255) * 255, want, atol=1.5)


def test_hue_turns_as_in_colorsys():
    def turned(rgb):
        h, s, v = colorsys.rgb_to_hsv(*rgb)
        return colorsys.hsv_to_rgb((h - 0.2) % 1, s, v)

    want = np.apply_along_axis(turned, 0, X / 255)
    assert_allclose(T.ColorJitter(hue=(-0.2, -0.2))(X / 255), want, atol=1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.RandomCrop(13)(X), "cannot cut"),
        (lambda: T.RandomCrop(3, padding=-1), "padding"),
        (lambda: T.RandomResizedCrop(3, scale=0.5), "scale"),
        (lambda: T.ColorJitter(hue=0.6), "hue"),
        (lambda: T.ColorJitter(-0.1), "brightness"),
        (lambda: T.ColorJitter(0.1)(X * 1.0), "before ToArray"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
