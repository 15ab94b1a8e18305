"""A loader that deals each batch out among the ranks."""

from typing import Any, ClassVar, Self

import numpy as np

from dezero.cuda import Array
from dezero.dataloaders import Batch, DataLoader
from dezero.dataloaders.reading import States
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
        return own if len(own) else joined[:1]

    def _epoch_seeds(self, now: States) -> Any:
        """Those of rank 0, because a checkpoint holds only that rank's loader."""
        own = super()._epoch_seeds(now)
        return tuple(world.broadcast(np.array(own)).tolist()) if world.size() > 1 else own

    def _batch_seeds(self, seeds: Any, iteration: int) -> States:
        return super()._batch_seeds(seeds, iteration * world.size() + world.rank())

    def _deliver(self, batch: Batch, order: Array, iteration: int) -> Batch:
        joined = super()._indices(order, iteration)
        ShardedLoader.share = len(np.array_split(joined, world.size())[world.rank()])
        return super()._deliver(batch, order, iteration)
