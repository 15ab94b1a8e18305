"""The threads of NumPy's OpenBLAS, which native kernels borrow.

Attributes:
    address: That of `gotoblas_pthread(count, function, jobs, stride)`; 0 with another BLAS.
    thread_count: A function that tells how many threads there are now.
"""

import ctypes
from typing import Any

import numpy as np

MAX_THREADS = 64  # the size of the job queue in NumPy's OpenBLAS


def _find() -> tuple[int, Any]:
    blas = ctypes.CDLL(np._core._multiarray_umath.__file__)  # type: ignore[attr-defined]
    for name in ("scipy_openblas_get_num_threads64_", "openblas_get_num_threads"):
        if hasattr(blas, name) and hasattr(blas, "gotoblas_pthread"):
            launch = ctypes.cast(blas.gotoblas_pthread, ctypes.c_void_p)
            return launch.value or 0, getattr(blas, name)
    return 0, lambda: 1


address, thread_count = _find()
