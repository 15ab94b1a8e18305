"""The bases of the datasets that come in published files."""

import warnings
from pathlib import Path

import numpy as np

from dezero import optional
from dezero.cuda import Array
from dezero.datasets.dataset import Dataset
from dezero.dtypes import is_integer
from dezero.transforms import Transform
from dezero.utils.download import cache_folder, get_file
from dezero.utils.storage import PathLike, user_path


class StoredDataset(Dataset):
    """Reads its files from `root`, and never downloads. Without `root` it uses the cache."""

    def __init__(
        self,
        train: bool = True,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        root: PathLike | None = None,
    ) -> None:
        if isinstance(train, str | Path):
            warnings.warn(
                f"{type(self).__name__}: {train!r} is in the place of train, and counts as True. "
                "Give a folder as root=, and ask for the test part with train=False",
                stacklevel=3,
            )
        self.root = None if root is None else user_path(root)
        if self.root is not None and not self.root.exists():
            raise FileNotFoundError(f"{type(self).__name__}: root={self.root} does not exist")
        super().__init__(train, transform, target_transform)


class ImageSet(StoredDataset):
    """`data` is uint8 (N, C, H, W)."""

    def show(self, row: int = 10, col: int = 10) -> None:
        """Show a grid of images, drawn at random."""
        pyplot = optional.require("matplotlib.pyplot", "images")
        images = self.data[np.random.randint(len(self.data), size=(row, col))]
        _, _, channels, height, width = images.shape
        grid = images.transpose(0, 3, 1, 4, 2).reshape(row * height, col * width, channels)
        pyplot.imshow(grid, cmap="gray", interpolation="nearest")
        pyplot.axis("off")
        pyplot.show()


def cached_archive(url: str, name: str, sha256: str) -> Path:
    """A gzipped file in the cache; the checksum guards its download.

    One that is there already is left to its reader and to gzip's own checksum, because mirrors
    pack the same data with other headers.
    """
    path = cache_folder() / name
    return path if path.is_file() else Path(get_file(url, name, sha256))


def check_labels(labels: Array, classes: int, source: object) -> Array:
    """`labels`, unless one is not the id of a class."""
    if not is_integer(labels.dtype) or ((labels < 0) | (labels >= classes)).any():
        raise ValueError(f"{source} holds labels other than 0 to {classes - 1}: it is another set")
    return labels
