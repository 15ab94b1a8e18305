"""A folder of image files as a dataset."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dezero.datasets.class_names import composed, labelled
from dezero.datasets.dataset import Dataset, Subset, selects_many
from dezero.datasets.images import check_mode, read_image, unit_range
from dezero.transforms import Image, Transform, as_size
from dezero.utils.storage import PathLike, user_path

_CACHED_PIXELS = 1 << 26


class ImageFolder(Dataset):
    """Images labelled by their subfolder (`cat/1.png`) or else by their name (`cat_1.png`).

    x is float32 (C, H, W) in [0, 1], as `read_image` cleans it. Hidden files, and those without
    the suffix of an image, are passed over.

    Args:
        root: The folder, or one that holds only that folder.
        size: Stretch each image to (width, height), or to a square. By default they all get the
            commonest size among a sample of them; with a `transform`, they keep their own.
        mode: "RGB", or "L" for gray.
        one_hot: t is float32 (classes,) instead of an id.
        classes: The names in the order of their ids; by default those found, sorted. Give a test
            set those of the training set.
        transform: Takes the Pillow image, in place of the conversion to an array.
        target_transform: Applied to each t.

    Attributes:
        paths: The file of each item.
        label: The id of each item.
    """

    def __init__(
        self,
        root: PathLike,
        size: Any = None,
        mode: str = "RGB",
        one_hot: bool = False,
        classes: Sequence[str] | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
    ) -> None:
        check_mode("ImageFolder", mode)
        super().__init__(True, unit_range if transform is None else transform, target_transform)
        self.root, self.mode, self.one_hot = user_path(root), mode, one_hot
        self.size = None if size is None else as_size("ImageFolder", size)
        known = [] if classes is None else [composed(name) for name in classes]
        names = labelled(self.root, set(known))
        found = sorted(set(names.values()))
        self.classes = found if classes is None else known
        ids = {name: i for i, name in enumerate(self.classes)}
        if unknown := [name for name in found if name not in ids]:
            raise ValueError(f"ImageFolder: {root} holds {unknown}, not among {self.classes}")
        self.data = self.paths = list(names)
        self.label = np.array([ids[name] for name in names.values()])
        if size is None and transform is None:
            sample = self.paths[:: math.ceil(len(self.paths) / 16)]
            self.size = Counter(read_image(path).size for path in sample).most_common(1)[0][0]
        self._decoded: dict[Path, Image] = {}

    def __getitem__(self, index: Any) -> Any:
        if selects_many(index):
            return Subset(self, index)
        t = self.label[index]
        if self.one_hot:
            t = (np.arange(len(self.classes)) == t).astype(np.float32)
        return self.transform(self._image(self.data[index])), self.target_transform(t)

    def _image(self, path: Path) -> Image:
        """Decoding costs more than a small model's step, so images are kept while they fit."""
        if path not in self._decoded:
            image = read_image(path, self.mode, self.size)
            if self.size is None or len(self._decoded) * math.prod(self.size) >= _CACHED_PIXELS:
                return image
            self._decoded[path] = image
        return self._decoded[path].copy()  # a transform may draw on it

    def labels(self) -> dict[int, str]:
        """The name of each class."""
        return dict(enumerate(self.classes))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_decoded": {}}
