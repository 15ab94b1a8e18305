"""What comes as text: Shakespeare's plays, and the names of ImageNet's classes."""

import ast

import numpy as np

from dezero.datasets.dataset import Dataset
from dezero.datasets.stored import StoredDataset
from dezero.utils.download import get_file
from dezero.utils.storage import PathLike, user_path


class Shakespear(StoredDataset):
    """Each character of Tiny Shakespeare as an id, labelled with the id of the next.

    `root` is any UTF-8 text file, or a folder that holds `shakespear.txt` or `input.txt`.

    Attributes:
        char_to_id: Ids count from 0, in order of first appearance.
        id_to_char: The reverse.
    """

    url = (
        "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt"
    )
    checksum = "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"

    def prepare(self) -> None:
        names = "shakespear.txt", "input.txt"
        text = _read(self.root or get_file(self.url, names[0], self.checksum), *names)
        if len(text) < 2:
            raise ValueError(f"Shakespear: the text in {self.root} has under two characters")
        self.id_to_char = dict(enumerate(dict.fromkeys(text)))
        self.char_to_id = {char: i for i, char in self.id_to_char.items()}
        ids = np.fromiter(map(self.char_to_id.__getitem__, text), int, len(text))
        self.data, self.label = ids[:-1], ids[1:]


class ImageNet(Dataset):
    """Only the names of the classes. `ImageFolder` reads the images."""

    url = (
        "https://gist.githubusercontent.com/yrevar/942d3a0ac09ec9e5eb3a/raw/"
        "238f720ff059c1f82f368259d1ca4ffa5dd8f9f5/imagenet1000_clsidx_to_labels.txt"
    )

    @staticmethod
    def labels(root: PathLike | None = None) -> dict[int, str]:
        """The names of the 1,000 classes. `root` is the file at `url`, or its folder."""
        source = root or get_file(ImageNet.url)
        text = _read(source, ImageNet.url.rpartition("/")[2])
        try:
            names = ast.literal_eval(text)
        except (ValueError, SyntaxError):
            names = None
        if not isinstance(names, dict):
            raise ValueError(f"ImageNet: {source} does not hold a dict from ids to names")
        return names


def _read(root: PathLike, *names: str) -> str:
    """The text of the file `root`, or of the first of `names` in that folder."""
    root = user_path(root)
    path = next((path for path in (root, *(root / name for name in names)) if path.is_file()), None)
    if path is None:
        raise FileNotFoundError(f"{root} has no file {' or '.join(names)}")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: {error}") from None
