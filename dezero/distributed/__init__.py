"""Data-parallel training over MPI. Without `mpiexec`, the same program runs as one rank."""

from dezero.distributed.loader import ShardedLoader
from dezero.distributed.parallel import DataParallel
from dezero.distributed.weights import synchronize
from dezero.distributed.world import rank, size, total
