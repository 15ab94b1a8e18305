"""MNIST and Fashion-MNIST."""

from pathlib import Path

from dezero.datasets.idx import idx_name, load_idx, read_idx_pair
from dezero.datasets.stored import ImageSet, cached_archive, check_labels
from dezero.transforms import Compose, Flatten, Normalize, ToFloat, Transform
from dezero.utils.storage import PathLike

_FLAT_UNIT_RANGE = Compose([Flatten(), ToFloat(), Normalize(0.0, 255.0)])


class MNIST(ImageSet):
    """Handwritten digits: 60,000 to train on and 10,000 to test.

    x is float32 (784,) in [0, 1], or uint8 (1, 28, 28) with `transform=None`.
    `root` is a folder that holds the IDX files, gzipped or not.
    """

    url = "https://storage.googleapis.com/cvdf-datasets/mnist/"
    cache_prefix = ""  # where the book's package keeps the same files
    checksums = (  # of the training images and labels, then of the test images and labels
        "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
    )

    def __init__(
        self,
        train: bool = True,
        transform: Transform | None = _FLAT_UNIT_RANGE,
        target_transform: Transform | None = None,
        root: PathLike | None = None,
    ) -> None:
        super().__init__(train, transform, target_transform, root)

    def prepare(self) -> None:
        if self.root is None:
            images, labels = read_idx_pair(self._cached("images"), self._cached("labels"))
        else:
            images, labels = load_idx(self.root, self.train)
        self.data = images[:, None]
        self.label = check_labels(labels, len(self.labels()), self.root or "the cache")

    def _cached(self, kind: str) -> Path:
        name = idx_name(self.train, kind) + ".gz"
        sha256 = self.checksums[2 * (not self.train) + (kind == "labels")]
        return cached_archive(self.url + name, self.cache_prefix + name, sha256)

    @staticmethod
    def labels() -> dict[int, str]:
        """The name of each class."""
        return {digit: str(digit) for digit in range(10)}


class FashionMNIST(MNIST):
    """Pictures of clothes, in the numbers and the format of `MNIST`."""

    url = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"
    cache_prefix = "fashion-mnist/"
    checksums = (
        "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
        "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
        "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
        "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
    )

    @staticmethod
    def labels() -> dict[int, str]:
        """The name of each class."""
        names = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"
        return dict(enumerate(names.split(",")))
