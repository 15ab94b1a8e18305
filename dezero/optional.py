"""Loads the heavy and optional packages, each at its first use."""

import importlib
import os
from typing import Any

MPI_VARIABLES = ("PMI_SIZE", "PMIX_RANK", "OMPI_COMM_WORLD_SIZE")


def require(module: str, extra: str) -> Any:
    """Import `module`, or raise an ImportError that names the extra that supplies it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module.partition('.')[0]}, which the extra '{extra}' supplies: "
            f"run pip install '.[{extra}]' in a checkout of dezero ({error})"
        ) from error


def under_mpi() -> bool:
    """Whether `mpiexec`, or a launcher like it, started this process."""
    return not os.environ.keys().isdisjoint(MPI_VARIABLES)
