"""How many threads native code may use. The threads themselves are in `cpu/pool.py`."""

import contextlib
import ctypes
import math
import operator
import os
import re
from collections.abc import Iterator
from pathlib import Path

MAX_THREADS = 256
LIMIT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")

# Where Open MPI, MPICH, MVAPICH, Cray's MPI and Slurm tell the number of ranks on this host.
RANKS_VARIABLES = (
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "PMI_LOCAL_SIZE",
    "SLURM_STEP_TASKS_PER_NODE",
)
OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")

count = ctypes.c_int64(0)
"""Native code reads it at each launch. It is 0 until it is first needed."""


def get_num_threads() -> int:
    """The number of threads that DeZero's CPU kernels use, the calling thread included.

    By default that is the number of cores which the process may use, by its affinity and its
    container's CPU quota. `OMP_NUM_THREADS` and `OPENBLAS_NUM_THREADS` lower it. If neither is
    set, MPI ranks on one host share its cores.
    """
    if not count.value:
        count.value = default_count()
    return count.value


def set_num_threads(n: int) -> None:
    """Let DeZero's CPU kernels use `n` threads, also in functions that are compiled already.

    NumPy's own threads are not affected.
    """
    if not 1 <= operator.index(n) <= MAX_THREADS:
        raise ValueError(f"set_num_threads: got {n}; pass a number from 1 to {MAX_THREADS}")
    count.value = operator.index(n)


def default_count() -> int:
    quota = min(_cpu_quotas(), default=math.inf)
    limits = _numbers_in(LIMIT_VARIABLES)
    if not limits and (ranks := _numbers_in(RANKS_VARIABLES)):
        # A launcher may have bound this rank to its share already, so divide the launcher's cores.
        limits = [int(min(_cores(os.getppid()), quota)) // ranks[0]]
    return max(1, math.ceil(min(_cores(0), quota, MAX_THREADS, *limits)))


def _numbers_in(variables: tuple[str, ...]) -> list[int]:
    """The positive numbers that these variables start with, as in "4", "4,2" or "4(x2)"."""
    matches = [re.match(r"\s*0*([1-9][0-9]*)", os.environ.get(name, "")) for name in variables]
    return [int(match[1]) for match in matches if match]


def _cores(process: int) -> int:
    if hasattr(os, "sched_getaffinity"):  # only Linux has it
        with contextlib.suppress(OSError):
            return len(os.sched_getaffinity(process))
    return getattr(os, "process_cpu_count", os.cpu_count)() or 1


def _cpu_quotas() -> Iterator[float]:
    """The limits, in cores, of this process's control groups and of the groups above them."""
    for line in _read(OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            text = " ".join(_read(CGROUP_ROOT / controllers / level / name) for name in names)
            if match := re.match(r"(\d+)\s+(\d+)", text):  # "max" and "-1" mean no limit
                yield int(match[1]) / int(match[2])


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
