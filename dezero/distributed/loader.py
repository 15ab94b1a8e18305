"""A loader that deals each batch out among the ranks."""

from typing import ClassVar, Self

import numpy as np

from dezero.cuda import Array
from dezero.dataloaders import DataLoader
from dezero.distributed import world


class ShardedLoader(DataLoader):
    """A DataLoader of which each rank gets its own part of every batch.

    `batch_size` counts the samples of all ranks together, and the order is the one that rank 0
    draws, so the batches do not depend on the number of ranks. All ranks create it and loop over
    it together. A rank for which no sample is left gets a repeat, which counts for nothing.

    Attributes:
        share: How many samples count in the batch that any ShardedLoader last gave this rank;
            None between epochs. `DataParallel` weights this rank's gradients by it.
    """

    share: ClassVar[int | None] = None

    @classmethod
    def of(cls, loader: DataLoader) -> Self:
        """A ShardedLoader that gives out the batches that rank 0's `loader` was going to."""
        if type(loader) is not DataLoader:
            raise TypeError(
                f"cannot share out the batches of a {type(loader).__name__} among the ranks: "
                "use a DataLoader, or a subclass of ShardedLoader"
            )
        sharded = cls.__new__(cls)
        vars(sharded).update(vars(loader))
        sharded._agree()
        return sharded

    def reset(self) -> None:
        super().reset()
        self._agree()

    def _agree(self) -> None:
        ShardedLoader.share = None
        if world.size() > 1:
            world.meet(f"a new epoch of {self.data_size} samples in batches of {self.batch_size}")
            self.index = world.broadcast(self.index)

    def _indices(self, order: Array, iteration: int) -> Array:
        joined = super()._indices(order, iteration)
        own = np.array_split(joined, world.size())[world.rank()]
        ShardedLoader.share = len(own)
        return own if len(own) else joined[:1]
