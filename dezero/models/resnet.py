"""Residual networks (He et al., 2015), in the book's layout and in timm's."""

import re
from collections.abc import Iterator, Mapping
from itertools import count, pairwise
from os import PathLike
from typing import Any, NamedTuple, Self

import dezero.functions as F
from dezero.core.variable import Variable
from dezero.cuda import Array
from dezero.layers import BatchNorm, Conv2d, Layer, Linear
from dezero.layers.initializers import check_flag
from dezero.models import images
from dezero.models.hub import Checkpoint, Config, Tensor
from dezero.models.pretrained import Pretrained
from dezero.models.vgg import BOOK_WEIGHTS, VGG16
from dezero.transforms import Image
from dezero.utils.download import get_file

Widths = tuple[int, ...]
"""The output channels of a block's convolutions: two, or three in a bottleneck."""


class _Layout(NamedTuple):
    """Where two families of published weights differ."""

    stem_bias: bool
    pool_pad: int
    strided: int  # which convolution of a bottleneck takes the stride
    eps: float


_LAYOUTS = {"book": _Layout(True, 0, 1, 2e-5), "timm": _Layout(False, 1, 2, 1e-5)}
_BLOCKS = {
    18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3),
}  # fmt: skip


class Block(Layer):
    """Adds `conv1`, `bn1`, `conv2`... of x to x itself or, if the shape changes, `conv4`, `bn4`."""

    def __init__(self, channels: int, widths: Widths, stride: int, layout: _Layout) -> None:
        self.depth, self.project = len(widths), stride > 1 or channels != widths[-1]
        sizes, strided = ((3, 3), 1) if self.depth == 2 else ((1, 3, 1), layout.strided)
        for i, (sides, size) in enumerate(
            zip(pairwise((channels, *widths)), sizes, strict=True), 1
        ):
            self._add(i, *sides, size, stride if i == strided else 1, layout.eps)
        if self.project:
            self._add(4, channels, widths[-1], 1, stride, layout.eps)

    def _add(self, i: int, channels: int, width: int, size: int, stride: int, eps: float) -> None:
        conv = Conv2d(width, size, stride, size // 2, nobias=True)
        conv.in_channels = channels  # W stays lazy, but what is loaded into it gets checked
        setattr(self, f"conv{i}", conv)
        setattr(self, f"bn{i}", BatchNorm(width, eps=eps))

    def _step(self, i: int, x: Any) -> Variable:
        return getattr(self, f"bn{i}")(getattr(self, f"conv{i}")(x))

    def forward(self, x: Any) -> Variable:
        h = x
        for i in range(1, self.depth):
            h = F.relu(self._step(i, h))
        return F.relu(self._step(self.depth, h) + (self._step(4, x) if self.project else x))


class Stage(Layer):
    """Blocks named `a`, `b1`, `b2`... The first changes the size and the channels."""

    def __init__(self, channels: int, blocks: list[Widths], stride: int, layout: _Layout) -> None:
        self.a = Block(channels, blocks[0], stride, layout)
        for i, (before, widths) in enumerate(pairwise(blocks), 1):
            setattr(self, f"b{i}", Block(before[-1], widths, 1, layout))

    def forward(self, x: Any) -> Variable:
        for _, block in self.named_members():
            x = block(x)  # type: ignore[operator]
        return x


class ResNet(Pretrained):
    """Images (N, 3, H, W) from `preprocess` to the logits (N, n_classes).

    Its layers are `conv1`, `bn1`, the stages `res2` to `res5`, and `fc6`. Predict inside
    `dezero.test_mode()`, so that batch norm uses its running statistics.

    Args:
        n_layers: 18, 34, 50, 101 or 152.
        pretrained: Download the book's weights for ImageNet, which exist from 50 layers up.
        n_classes: The number of logits.
        layout: "book" or "timm". They differ in a bias, the pool's padding, a bottleneck's stride
            and the preprocessing. By default "book" from 50 layers up, else "timm".
    """

    WEIGHTS_PATH = BOOK_WEIGHTS + "resnet{}.npz"
    SKIPPED = r".*\.num_batches_tracked"
    CLASSIFIER = r"fc\..*"
    HEAD_LAYERS = ("fc6",)

    def __init__(
        self,
        n_layers: int = 152,
        pretrained: bool = False,
        n_classes: int = 1000,
        layout: str | None = None,
    ) -> None:
        if n_layers not in _BLOCKS:
            raise ValueError(f"ResNet: n_layers must be one of {[*_BLOCKS]}, not {n_layers!r}")
        check_flag("ResNet", "Give the number of classes as n_classes=", pretrained=pretrained)
        bottleneck = n_layers >= 50
        layout = layout or ("book" if bottleneck else "timm")
        if layout not in _LAYOUTS:
            raise ValueError(f"ResNet: layout must be 'book' or 'timm', not {layout!r}")
        if pretrained and not (bottleneck and layout == "book"):
            raise ValueError(
                "ResNet: the book has no weights for this network. Use "
                f"ResNet.from_pretrained('timm/resnet{n_layers}.a1_in1k')"
            )
        stages: list[list[Widths]] = [
            [(width, width, 4 * width) if bottleneck else (width, width)] * depth
            for width, depth in zip((64, 128, 256, 512), _BLOCKS[n_layers], strict=True)
        ]
        self._build(64, stages, n_classes, layout)
        if pretrained:
            self.load_weights(get_file(self.WEIGHTS_PATH.format(n_layers)))

    def _build(self, channels: int, stages: list[list[Widths]], classes: int, layout: str) -> None:
        self.layout, settings = layout, _LAYOUTS[layout]
        self.conv1 = Conv2d(channels, 7, 2, 3, nobias=not settings.stem_bias)
        self.bn1 = BatchNorm(channels, eps=settings.eps)
        for i, blocks in enumerate(stages, 2):
            setattr(self, f"res{i}", Stage(channels, blocks, 1 if i == 2 else 2, settings))
            channels = blocks[-1][-1]
        self.fc6 = Linear(classes)
        self.fc6.in_size = channels

    def features(self, x: Any) -> Variable:
        """The last feature maps (N, C, H / 32, W / 32)."""
        x = F.pooling(F.relu(self.bn1(self.conv1(x))), 3, 2, _LAYOUTS[self.layout].pool_pad)
        for i in range(2, 6):
            x = getattr(self, f"res{i}")(x)
        return x

    def classify(self, maps: Any) -> Variable:
        """The logits from the result of `features`."""
        return self.fc6(F.mean(maps, axis=(2, 3)))

    def forward(self, x: Any) -> Variable:
        return self.classify(self.features(x))

    def preprocess(self, image: Image, size: Any = None) -> Array:
        """A Pillow image as float32 (3, size, size), the way that the weights expect it.

        The book's is `VGG16.preprocess`. timm's follows the checkpoint's `pretrained_cfg`. The
        default size is the checkpoint's, or else 224.
        """
        if self.layout == "book":
            return VGG16.preprocess(image, 224 if size is None else size)
        settings = Config(self.config.get("pretrained_cfg", self.config), "pretrained_cfg")
        return images.as_in_timm(image, settings, size)

    @classmethod
    def from_pretrained(cls, source: str | PathLike[str]) -> Self:
        """A plain ResNet of timm's, such as "timm/resnet18.a1_in1k": see `models.from_pretrained`.

        A folder needs only `model.safetensors`, which gives the depth, widths and classes.
        """
        return cls.load(Checkpoint(source, needs_config=False))

    @classmethod
    def change_head(cls, config: Config, head: str | None, n_classes: int | None) -> None:
        if head is not None:
            raise ValueError("from_pretrained: a ResNet has only one head: leave head= out")
        config["num_classes"] = n_classes
        for key in ("label_names", "label_descriptions"):
            config.pop(key, None)

    @classmethod
    def for_checkpoint(cls, checkpoint: Checkpoint, dtype: Any, dropout_ratio: float) -> Self:
        config = checkpoint.config
        _check_config(config)
        tensors = checkpoint.tensors
        stages = [list(_stored_blocks(tensors, f"layer{i}")) for i in range(1, 5)]
        ends = [tensors[key].shape for key in ("conv1.weight", "fc.weight") if key in tensors]
        if not all(stages) or len(ends) < 2 or not all(ends):
            raise ValueError(
                f"from_pretrained: {config.source} is not a ResNet in timm's layout, which has the "
                "weights conv1, layer1 to layer4, and fc"
            )
        model = cls.__new__(cls)
        model._build(ends[0][0], stages, config.size("num_classes", ends[1][0]), "timm")
        model.config = config
        return model

    def stored_name(self, path: str) -> str:
        """`res2/a/bn4` is `layer1.0.downsample.1`."""
        if match := re.fullmatch(r"res(\d)/(?:a|b(\d+))/(\w+)", path):
            layer = {"conv4": "downsample.0", "bn4": "downsample.1"}.get(match[3], match[3])
            return f"layer{int(match[1]) - 1}.{match[2] or 0}.{layer}"
        return "fc" if path == "fc6" else path


class _FixedDepth(ResNet):
    n_layers: int

    def __init__(self, pretrained: bool = False, n_classes: int = 1000) -> None:
        super().__init__(self.n_layers, pretrained, n_classes)


class ResNet50(_FixedDepth):
    """`ResNet(50)`."""

    n_layers = 50


class ResNet101(_FixedDepth):
    """`ResNet(101)`."""

    n_layers = 101


class ResNet152(_FixedDepth):
    """`ResNet(152)`."""

    n_layers = 152


def _check_config(config: Config) -> None:
    """Variants with another activation, pool or stride have the same weights as a plain ResNet."""
    name = config.get("architecture", config.get("model_type", "resnet"))
    shown_by_weights = {"layers", "channels", "num_classes", "in_chans"}
    changes = set(config.get("model_args") or ()) - shown_by_weights
    if config.get("global_pool", "avg") != "avg":
        changes.add("global_pool")
    if changes or not re.fullmatch(r"(wide_)?resnet\d*(_2)?", str(name)):
        what = f"{name} with its own {', '.join(sorted(changes))}" if changes else name
        raise ValueError(f"from_pretrained: {config.source} is a {what}, not a plain ResNet")


def _stored_blocks(tensors: Mapping[str, Tensor], stage: str) -> Iterator[Widths]:
    for block in count():
        filters = [tensors.get(f"{stage}.{block}.conv{i}.weight") for i in (1, 2, 3)]
        widths = tuple(W.shape[0] for W in filters if W is not None and W.shape)
        if len(widths) < 2:
            return
        yield widths
