"""CIFAR-10 and CIFAR-100, from their binary versions: the Python versions are pickles."""

import gzip
import tarfile
import zlib
from pathlib import Path, PurePosixPath

import numpy as np

from dezero.datasets.stored import ImageSet, cached_archive, check_labels
from dezero.transforms import Compose, Normalize, ToFloat, Transform
from dezero.utils.storage import MAX_DEFLATE_RATIO, PathLike

MAX_BYTES = 1 << 30
"""The most that an archive may unpack to. The published ones hold 185 MB."""

_PIXELS = 3 * 32 * 32
_AS_IN_THE_BOOK = Compose([ToFloat(), Normalize(0.5, 0.5)])

_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck"
_COARSE = """aquatic_mammals fish flowers food_containers fruit_and_vegetables
household_electrical_devices household_furniture insects large_carnivores
large_man-made_outdoor_things large_natural_outdoor_scenes large_omnivores_and_herbivores
medium_mammals non-insect_invertebrates people reptiles small_mammals trees vehicles_1 vehicles_2"""
_FINE = """apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus
butterfly camel can castle caterpillar cattle chair chimpanzee clock cloud cockroach couch crab
crocodile cup dinosaur dolphin elephant flatfish forest fox girl hamster house kangaroo keyboard
lamp lawn_mower leopard lion lizard lobster man maple_tree motorcycle mountain mouse mushroom
oak_tree orange orchid otter palm_tree pear pickup_truck pine_tree plain plate poppy porcupine
possum rabbit raccoon ray road rocket rose sea seal shark shrew skunk skyscraper snail snake spider
squirrel streetcar sunflower sweet_pepper table tank telephone television tiger tractor train trout
tulip turtle wardrobe whale willow_tree wolf woman worm"""


class CIFAR10(ImageSet):
    """Small photographs in 10 classes: 50,000 to train on and 10,000 to test.

    x is float32 (3, 32, 32), or uint8 with `transform=None`. The default is the book's, which
    normalises the values 0 to 255 as if they were 0 to 1, and so gives -1 to 509.
    `root` is the archive, or a folder that holds it or the `.bin` files unpacked from it.
    """

    url = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
    checksum = "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"

    def __init__(
        self,
        train: bool = True,
        transform: Transform | None = _AS_IN_THE_BOOK,
        target_transform: Transform | None = None,
        root: PathLike | None = None,
    ) -> None:
        super().__init__(train, transform, target_transform, root)

    def prepare(self) -> None:
        batches = [f"data_batch_{i}.bin" for i in range(1, 6)]
        self._load(batches if self.train else ["test_batch.bin"], (10,), 0)

    def _load(self, names: list[str], classes: tuple[int, ...], column: int) -> None:
        """Read records of one byte for each entry of `classes`, then the pixels."""
        source, files = self._files(names)
        width = len(classes) + _PIXELS
        for name in names:
            if name not in files:
                raise ValueError(f"{source} holds no {name}: get the binary version, {self.url}")
            if not files[name] or len(files[name]) % width:
                raise ValueError(f"{name} in {source} is not whole records of {width} bytes")
        flat = np.frombuffer(b"".join(files.pop(name) for name in names), np.uint8)
        records = flat.reshape(-1, width)
        self.label = check_labels(records[:, column], classes[column], source).astype(int)
        self.data = records[:, len(classes) :].reshape(-1, 3, 32, 32).copy()

    def _files(self, names: list[str]) -> tuple[Path, dict[str, bytes]]:
        archive = self.url.rpartition("/")[2]
        root = self.root or cached_archive(self.url, archive, self.checksum)
        if root.is_file():
            return root, _unpack(root, names)
        for folder in root, *sorted(root.glob("*/")):
            if (folder / names[0]).is_file():
                paths = [folder / name for name in names]
                return folder, {path.name: path.read_bytes() for path in paths if path.is_file()}
        for path in root / archive, root / archive.removesuffix(".gz"):
            if path.is_file():
                return path, _unpack(path, names)
        raise FileNotFoundError(f"{root} holds neither {archive} nor {names[0]}: get {self.url}")

    @staticmethod
    def labels() -> dict[int, str]:
        """The name of each class."""
        return dict(enumerate(_CLASSES.split()))


class CIFAR100(CIFAR10):
    """Like `CIFAR10`, in 100 "fine" classes or 20 "coarse" ones."""

    url = "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz"
    checksum = "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"

    def __init__(
        self,
        train: bool = True,
        transform: Transform | None = _AS_IN_THE_BOOK,
        target_transform: Transform | None = None,
        label_type: str = "fine",
        root: PathLike | None = None,
    ) -> None:
        self.labels(label_type)  # refuses an unknown type before any download
        self.label_type = label_type
        super().__init__(train, transform, target_transform, root)

    def prepare(self) -> None:
        names = ["train.bin" if self.train else "test.bin"]
        self._load(names, (20, 100), int(self.label_type == "fine"))

    @staticmethod
    def labels(label_type: str = "fine") -> dict[int, str]:
        """The name of each "fine" or "coarse" class."""
        if label_type not in ("fine", "coarse"):
            raise ValueError(f"CIFAR100: label_type must be 'fine' or 'coarse', not {label_type!r}")
        return dict(enumerate((_FINE if label_type == "fine" else _COARSE).split()))


def _unpack(path: Path, names: list[str]) -> dict[str, bytes]:
    """Those of `names` that a tar file holds, in any of its folders. Nothing is written."""
    room = min(MAX_BYTES, path.stat().st_size * MAX_DEFLATE_RATIO)
    files = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                if member.offset_data + member.size > room:
                    raise tarfile.ReadError(f"{member.name} claims {member.size:,} bytes")
                name = PurePosixPath(member.name).name
                if name in names and member.isfile() and (file := archive.extractfile(member)):
                    files[name] = file.read()
            archive.fileobj.read(1 << 20)  # gzip verifies its checksum at the very end
    except (tarfile.TarError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is not a whole CIFAR archive: {error}") from None
    return files
