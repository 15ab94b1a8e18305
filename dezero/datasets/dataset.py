"""The base of the datasets."""

import operator
from typing import Any

from dezero.transforms import Transform, identity


class Dataset:
    """Subclass this and set `data`, and perhaps `label`, in `prepare`. An item is `(x, t)`.

    Args:
        train: Whether `prepare` should load the training part or the test part.
        transform: Applied to each `x`.
        target_transform: Applied to each `t`. Without labels, `t` is None.
    """

    def __init__(
        self,
        train: bool = True,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
    ) -> None:
        self.train = train
        self.transform = identity if transform is None else transform
        self.target_transform = identity if target_transform is None else target_transform
        self.data: Any = None
        self.label: Any = None
        self.prepare()

    def prepare(self) -> None:
        """Set `data` and `label`."""

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        index = operator.index(index)  # a slice would hand many samples to a transform of one
        x = self.transform(self.data[index])
        return x, None if self.label is None else self.target_transform(self.label[index])

    def __len__(self) -> int:
        if self.data is None:
            raise ValueError(f"{type(self).__name__} has no data: set self.data in prepare()")
        return len(self.data)


class ArrayDataset(Dataset):
    """A Dataset of arrays that are already in memory: `data` (N, ...) and `label` (N, ...)."""

    def __init__(
        self,
        data: Any,
        label: Any = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
    ) -> None:
        if label is not None and len(label) != len(data):
            raise ValueError(f"ArrayDataset: {len(data)} samples but {len(label)} labels")
        super().__init__(True, transform, target_transform)
        self.data, self.label = data, label
