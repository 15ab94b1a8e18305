import numpy as np
import pytest

from dezero import transforms as T
from tests.helpers import close

Image = pytest.importorskip("PIL.Image")

PIXELS = np.arange(4 * 6 * 3, dtype=np.uint8).reshape(4, 6, 3)


@pytest.fixture
def image():
    return Image.fromarray(PIXELS)


@pytest.mark.parametrize(("mode", "channels"), [("L", 1), ("LA", 2), ("RGB", 3), ("RGBA", 4)])
def test_to_pil_undoes_to_array(image, mode, channels):
    image = image.convert(mode)
    x = T.ToArray()(image)
    assert (x.shape, x.dtype) == ((channels, 4, 6), np.float32)
    assert T.ToPIL()(x).tobytes() == image.tobytes()


def test_to_array_gives_brightness_not_palette_entries():
    image = Image.new("P", (1, 1), 0)
    image.putpalette([10, 20, 30])
    close(T.ToArray()(image).ravel(), [10, 20, 30])
    close(T.ToArray()(Image.new("1", (1, 1), 1)), [[[255]]])


def test_to_pil_rounds_and_clips():
    assert np.asarray(T.ToPIL()(np.array([[-3, 1.6, 300]]))).tolist() == [[0, 2, 255]]


def test_convert(image):
    close(np.asarray(T.Convert("BGR")(image)), PIXELS[..., ::-1])
    assert T.Convert("BGR")(image.convert("L")).mode == "RGB"
    deep = Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16))
    assert np.asarray(T.Convert("L")(deep)).tolist() == [[0, 100, 255]]


def test_sizes_are_width_then_height(image):
    assert T.Resize((3, 2))(image).size == (3, 2)
    assert T.Resize(np.int64(5))(image).size == (5, 5)
    assert T.Resize(1).mode == Image.BILINEAR
    close(np.asarray(T.CenterCrop((3, 2))(image)), PIXELS[1:3, 1:4])


def test_flip(image):
    x = T.ToArray()(image)
    close(np.asarray(T.RandomHorizontalFlip(1)(image)), PIXELS[:, ::-1])
    close(T.RandomHorizontalFlip(1)(x), x[..., ::-1])
    assert 30 < sum(T.RandomHorizontalFlip()(image) is image for _ in range(100)) < 70


def test_normalize_integers_neither_wrap_nor_truncate():
    x = np.ones((2, 1, 1), np.uint8)
    close(T.Normalize([0.5, 3], [0.25, 2])(x).ravel(), [2, -1])
    close(T.Normalize(128, 127)(x).ravel(), [-1, -1])


@pytest.mark.parametrize("mean", [0.5, np.float64(0.5), [0.5], (0.5,) * 3, np.full((3, 2, 2), 0.5)])
def test_normalize_keeps_float32_and_its_input(mean):
    x = np.ones((3, 2, 2), np.float32)
    np.testing.assert_array_equal(T.Normalize(mean, mean)(x), np.ones_like(x), strict=True)
    assert (x == 1).all()


def test_casts_and_flatten_copy():
    x = np.array([[1.5]], np.float32)
    assert (T.ToInt()(x).dtype, T.ToFloat()(3).dtype) == (int, np.float32)
    assert not np.shares_memory(T.Flatten()(x), x) and not np.shares_memory(T.AsType()(x), x)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("Normalize", lambda: T.Normalize(0, [1, 0])),
        ("Normalize", lambda: T.Normalize([0, 0, 0])(np.ones((1, 3, 3)))),
        ("Resize", lambda: T.Resize(0)),
        ("Resize", lambda: T.Resize(2)(np.ones((3, 4, 4)))),
        ("CenterCrop", lambda: T.CenterCrop((1.5, 2))),
        ("ToPIL", lambda: T.ToPIL()(np.ones((28, 28, 3)))),
        ("RandomHorizontalFlip", lambda: T.RandomHorizontalFlip(2)),
        ("RandomHorizontalFlip", lambda: T.RandomHorizontalFlip()(np.ones(784))),
    ],
)
def test_bad_input_names_the_transform(name, call):
    with pytest.raises((ValueError, TypeError), match=name):
        call()


def test_array_transforms_read_an_image_with_its_channels_first():
    normalize = T.Normalize([1, 2, 3], 2)
    close(normalize(Image.fromarray(PIXELS[:3])), normalize(PIXELS[:3].transpose(2, 0, 1)))
