"""A folder of image files as a dataset."""

import math
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dezero.datasets.dataset import Dataset
from dezero.datasets.images import check_mode, read_image, unit_range
from dezero.transforms import Image, Transform, as_size
from dezero.utils.storage import PathLike

# Pillow needs a plug-in for HEIC. It is listed so that such photos are reported, not skipped.
_SUFFIX = re.compile(
    r"\.(png|jpe?g|jpe|jfif|jp2|gif|bmp|tiff?|tga|webp|avif|hei[cf]|p[bgnp]m)", re.I
)
_COPY = re.compile(r"( ?\(\d+\)|[ -]+copy( \d+)?)+$", re.I)  # what file managers add
_NUMBERED = re.compile(r"(.+?)[-_. ]+\d+|(.+)_[^_]*|(.*\D)\d+")
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}
_CACHED_PIXELS = 1 << 26


class ImageFolder(Dataset):
    """Images labelled by their subfolder (`cat/1.png`) or else by their name (`cat_1.png`).

    x is float32 (C, H, W) in [0, 1], as `read_image` cleans it. Hidden files, and those without
    the suffix of an image, are passed over.

    Args:
        root: The folder.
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
        self.root, self.mode, self.one_hot = Path(root).expanduser(), mode, one_hot
        self.size = None if size is None else as_size("ImageFolder", size)
        names = _labelled(self.root)
        found = sorted(set(names.values()))
        if classes is None and len(found) > 1 and {name.lower() for name in found} <= _SPLITS:
            raise ValueError(f"ImageFolder: {root} holds the parts {found}: give one's folder")
        self.classes = found if classes is None else [_composed(name) for name in classes]
        ids = {name: i for i, name in enumerate(self.classes)}
        if unknown := [name for name in found if name not in ids]:
            raise ValueError(f"ImageFolder: {root} holds {unknown}, not among {self.classes}")
        self.data = self.paths = list(names)
        self.label = np.array([ids[name] for name in names.values()])
        if size is None and transform is None:
            sample = self.paths[:: math.ceil(len(self.paths) / 16)]
            self.size = Counter(read_image(path).size for path in sample).most_common(1)[0][0]
        self._decoded: dict[Path, Image] = {}

    def __getitem__(self, index: int) -> tuple[Any, Any]:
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


def _labelled(root: Path) -> dict[Path, str]:
    """The images under `root` in a fixed order, each with the name of its class."""
    if not root.is_dir():
        raise FileNotFoundError(f"ImageFolder: {root} is not a folder")
    entries = sorted(root.iterdir())
    loose = [path for path in entries if _is_image(path, root)]
    nested = {
        path: _composed(folder.name)
        for folder in entries
        if folder.is_dir() and _is_visible(folder, root)
        for path in sorted(folder.rglob("*"))
        if _is_image(path, root)
    }
    if not loose and not nested:
        raise ValueError(f"ImageFolder: there are no images in {root}")
    by_folder = len(nested) >= len(loose)
    inner = {path.relative_to(root).parts[:-1][:2] for path in nested}
    if by_folder and len(set(nested.values())) == 1 and sum(len(parts) > 1 for parts in inner) > 1:
        raise ValueError(  # as unpacking an archive leaves it
            f"ImageFolder: {root} holds one folder of folders: give {root / min(inner)[0]}"
        )
    if skipped := (loose if by_folder else list(nested)):
        warnings.warn(
            f"ImageFolder: labels come from {'subfolders' if by_folder else 'file names'}, which "
            f"leaves out {len(skipped)} images, such as {skipped[0]}",
            stacklevel=3,
        )
    return nested if by_folder else _by_name(loose)


def _by_name(paths: list[Path]) -> dict[Path, str]:
    names = {path: _name_of_class(path) for path in paths}
    spellings = Counter(name.lower() for name in set(names.values()))
    if mixed := sorted(name for name, count in spellings.items() if count > 1):
        warnings.warn(
            f"ImageFolder: {mixed} occur in upper and lower case, which count as one class. "
            "Use subfolders to keep them apart",
            stacklevel=4,
        )
    counts = Counter(names.values())
    lone = [name for name, count in counts.items() if count == 1 and re.search(r"\d", name)]
    if len(lone) > 1:  # as from cat_0105_1200.png or 1_cat.png
        warnings.warn(
            f"ImageFolder: {len(lone)} classes, such as {lone[0]!r}, have one image each. A class "
            "is a file's name up to its last number: rename the files, or use subfolders",
            stacklevel=4,
        )
    return {path: name.lower() if name.lower() in mixed else name for path, name in names.items()}


def _name_of_class(path: Path) -> str:
    stem = _composed(path.stem).strip()
    while _SUFFIX.fullmatch(suffix := Path(stem).suffix):  # typed where Windows hides the real one
        stem = stem.removesuffix(suffix)
    bare = _COPY.sub("", stem)
    if match := _NUMBERED.fullmatch(bare):
        return match[1] or match[2] or match[3]
    if bare and bare != stem:  # cat (2)
        return bare
    raise ValueError(
        f"ImageFolder: the name of {path} shows no class. Name files like cat_1{path.suffix}, "
        "or put each class in a subfolder"
    )


def _is_visible(path: Path, root: Path) -> bool:
    parts = path.relative_to(root).parts
    return not any(part.startswith(".") or part in ("__MACOSX", "@eaDir") for part in parts)


def _is_image(path: Path, root: Path) -> bool:
    return bool(_SUFFIX.fullmatch(path.suffix)) and _is_visible(path, root) and not path.is_dir()


def _composed(name: str) -> str:
    """macOS stores "é" as two characters."""
    return unicodedata.normalize("NFC", name)
