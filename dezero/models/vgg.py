"""VGG16 (Simonyan and Zisserman, 2014), with the names of the book's weight file."""

from typing import Any

import numpy as np

import dezero.functions as F
from dezero.core.variable import Variable
from dezero.cuda import Array
from dezero.layers import Conv2d, Linear
from dezero.layers.initializers import check_flag
from dezero.models.model import Model
from dezero.transforms import Convert, Image, ToArray, as_size
from dezero.utils.download import get_file

BOOK_WEIGHTS = "https://github.com/koki0702/dezero-models/releases/download/v0.1/"

_STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # channels, layers
_BGR_MEAN = (103.939, 116.779, 123.68)


class VGG16(Model):
    """Images (N, 3, 224, 224) from `preprocess` to the logits (N, n_classes).

    Its layers are `conv1_1` to `conv5_3`, then `fc6`, `fc7` and `fc8`. `pretrained` downloads the
    book's weights for ImageNet. Predict inside `dezero.test_mode()`, which turns dropout off.
    """

    WEIGHTS_PATH = BOOK_WEIGHTS + "vgg16.npz"

    def __init__(self, pretrained: bool = False, n_classes: int = 1000) -> None:
        check_flag("VGG16", "Give the number of classes as n_classes=", pretrained=pretrained)
        for stage, (channels, depth) in enumerate(_STAGES, 1):
            for i in range(1, depth + 1):
                setattr(self, f"conv{stage}_{i}", Conv2d(channels, kernel_size=3, pad=1))
        self.fc6, self.fc7, self.fc8 = Linear(4096), Linear(4096), Linear(n_classes)
        if pretrained:
            self.load_weights(get_file(self.WEIGHTS_PATH))

    def features(self, x: Any) -> Variable:
        """The last feature maps (N, 512, H / 32, W / 32)."""
        for stage, (_, depth) in enumerate(_STAGES, 1):
            for i in range(1, depth + 1):
                x = F.relu(getattr(self, f"conv{stage}_{i}")(x))
            x = F.pooling(x, 2, 2)
        return x

    def classify(self, maps: Any) -> Variable:
        """The logits from the result of `features`."""
        x = F.dropout(F.relu(self.fc6(F.flatten(maps))))
        x = F.dropout(F.relu(self.fc7(x)))
        return self.fc8(x)

    def forward(self, x: Any) -> Variable:
        return self.classify(self.features(x))

    @staticmethod
    def preprocess(image: Image, size: Any = (224, 224), dtype: Any = np.float32) -> Array:
        """A Pillow image as (3, H, W): stretched to `size` unless None, BGR, minus the mean."""
        image = Convert("BGR")(image)
        if size is not None:
            image = image.resize(as_size("preprocess", size))
        return ToArray(dtype)(image) - np.array(_BGR_MEAN, dtype)[:, None, None]
