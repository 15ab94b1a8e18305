"""Keeps the memory of one training step for the next, rather than faulting it in again.

glibc hands free memory back to the system once it exceeds twice the largest block freed so far,
counting blocks of up to 32 MB. A step made of many small arrays would lose its pages each time,
and spend a third of its time on getting them back. Freeing one large block, which is never
touched and so costs nothing, raises that bar to 62 MB, as any program with large arrays does.
"""

import ctypes
import sys

import numpy as np

np.empty(31 << 20, np.uint8)


def release() -> None:
    """Hand the free memory back after all, when the steps to come will not be using it."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
