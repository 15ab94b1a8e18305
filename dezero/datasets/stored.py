"""The bases of the datasets that come in published files."""

from pathlib import Path

import numpy as np

from dezero import optional
from dezero.cuda import Array
from dezero.datasets.dataset import Dataset
from dezero.transforms import Transform
from dezero.utils.download import cache_folder, get_file
from dezero.utils.storage import PathLike


class StoredDataset(Dataset):
    """Reads its files from `root`, and never downloads. Without `root` it uses the cache."""

    def __init__(
        self,
        train: bool = True,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        root: PathLike | None = None,
    ) -> None:
        self.root = None if root is None else Path(root).expanduser()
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
    if labels.dtype.kind not in "iu" or ((labels < 0) | (labels >= classes)).any():
        raise ValueError(f"{source} holds labels other than 0 to {classes - 1}: it is another set")
    return labels
