"""The processes of an MPI job, and the arrays that they exchange.

MPI hangs when ranks disagree on what comes next. So each exchange starts with `meet`, in which
every rank says what it came for, and a disagreement becomes an error.
"""

import atexit
import functools
import io
import signal
import sys
import time
from contextlib import suppress
from typing import Any

import numpy as np

from dezero import cuda, optional
from dezero.cuda import Array

SAVING = "save_checkpoint"
"""The one task that a rank may come to alone."""

_CREATING = "creating "

created: dict[int, Array] = {}
"""The first values of lazy Parameters that another rank has reached and this one has not."""


@functools.cache
def _mpi() -> Any:
    mpi = optional.require("mpi4py.MPI", "mpi")
    atexit.register(_leave)
    return mpi


def rank() -> int:
    """The number of this process, from 0."""
    return _mpi().COMM_WORLD.rank if optional.under_mpi() else 0


def size() -> int:
    """The number of processes: 1 unless the program was started by `mpiexec` or the like."""
    return _mpi().COMM_WORLD.size if optional.under_mpi() else 1


def total(x: Any) -> Array:
    """The sum over all ranks of a number or a small array, in float64. Every rank calls it."""
    values = cuda.as_numpy(x).astype(np.float64)
    if size() == 1:
        return values
    meet(f"total of {values.size}")
    return gather(values).sum(axis=0)


def meet(task: str) -> bool:
    """Wait for all ranks to come to `task`. False if it is `SAVING` and the others passed it by."""
    while True:
        tasks = _roll_call(task)
        if _pass_on_creation(tasks):
            continue
        if len(set(tasks)) == 1:
            return True
        if task == SAVING:
            return False
        if SAVING not in tasks:
            other = next(i for i, theirs in enumerate(tasks) if theirs != tasks[0])
            raise RuntimeError(
                f"the ranks are out of step: rank 0 is at '{tasks[0]}' and rank {other} is at "
                f"'{tasks[other]}'. Every rank must make the same calls, on the same model and data"
            )


def first_created(key: int, array: Array) -> Array:
    """Offer `array` as the first value of a lazy Parameter. The lowest rank's offer wins."""
    while key not in created:
        _pass_on_creation(_roll_call(f"{_CREATING}{key}"), array)
    return created.pop(key)


def _roll_call(task: str) -> list[str]:
    return [theirs.decode() for theirs in gather(np.array(task, "S64")).tolist()]


def _pass_on_creation(tasks: list[str], array: Array = None) -> bool:
    """If ranks are creating Parameters, hand the lowest one's to all, whatever those came for."""
    for root, task in enumerate(tasks):
        if task.startswith(_CREATING):
            created[int(task.removeprefix(_CREATING))] = broadcast(array, root)
            return True
    return False


def gather(x: Array) -> Array:
    """Every rank's `x`, stacked. They must have one shape and dtype."""
    everyone = np.empty((size(), *x.shape), x.dtype)
    _mpi().COMM_WORLD.Allgather(x.tobytes(), everyone.reshape(-1).view(np.uint8))
    return everyone


def broadcast(x: Array, root: int = 0) -> Array:
    """The `x` of rank `root` as a NumPy array. The others need not know its shape or dtype."""
    world, file = _mpi().COMM_WORLD, io.BytesIO()
    if rank() == root:
        np.save(file, cuda.as_numpy(x), allow_pickle=False)
    length = np.array([file.tell()])
    world.Bcast(length, root)
    if rank() != root:
        file = io.BytesIO(bytes(length[0].item()))
    world.Bcast(file.getbuffer(), root)
    file.seek(0)
    return np.load(file, allow_pickle=False)


def add_up(buffer: Array) -> None:
    """Replace a flat array of float32 or float64 by its sum over all ranks."""
    if not cuda.is_cupy(buffer):
        _mpi().COMM_WORLD.Allreduce(_mpi().IN_PLACE, buffer)
    elif (nccl := _nccl()) is not None:
        nccl.all_reduce(buffer, buffer)
    else:
        host = buffer.get()
        add_up(host)
        buffer.set(host)


@functools.cache
def _nccl() -> Any:
    """An NCCL group, if every rank has that library and, as it demands, a GPU of its own."""
    usable = optional.require("cupy.cuda.nccl", "cuda12").available
    place = f"{_mpi().Get_processor_name()} {cuda.cupy.cuda.Device().pci_bus_id}" if usable else ""
    places = gather(np.array(place.encode(), "S300")).tolist()
    if not all(places) or len(set(places)) < size():
        return None
    return optional.require("cupyx.distributed", "cuda12").NCCLBackend(size(), rank(), use_mpi=True)


def _end_job() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    time.sleep(1)  # mpiexec drops the output that it has not yet passed on
    if (mpi := sys.modules.get("mpi4py.MPI")) is None:
        signal.raise_signal(signal.SIGTERM)  # before MPI has started, mpiexec heeds only a signal
    elif not mpi.Is_finalized():
        mpi.COMM_WORLD.Abort(1)


def _leave() -> None:
    """`sys.exit` passes by the exception hook, and would leave the other ranks waiting."""
    if not _mpi().Is_finalized():
        try:
            meet("the end of the program")
        except RuntimeError as error:
            print(f"dezero.distributed: {error}", file=sys.stderr)
            _end_job()


def _report_and_end_job(*exception: Any, report: Any = sys.excepthook) -> None:
    try:
        report(*exception)
    finally:
        _end_job()


if optional.under_mpi():
    sys.excepthook = _report_and_end_job
