"""Compiles and launches CUDA kernels that are written once for float and double."""

import math
from typing import Any

import cupy

from dezero.codegen.cuda.grids import THREADS
from dezero.codegen.cuda.launch import compiled
from dezero.cuda import Array

_PREAMBLE = """
typedef long long Long;
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
"""


class Cuda:
    """A kernel in which `T` is the floating type. Arrays arrive as pointers."""

    def __init__(self, name: str, parameters: str, body: str, helpers: str = "") -> None:
        code = f'{_PREAMBLE}{helpers}\nextern "C" __global__ void {name}({parameters}) {{{body}}}'
        self.name = name
        self.sources = {"f": f"typedef float T;{code}", "d": f"typedef double T;{code}"}

    def per_element(self, count: int, x: Array, *args: Any) -> None:
        """Run at least `count` threads on `x` and `args`."""
        kernel = compiled(self.sources[x.dtype.char], self.name)
        kernel((math.ceil(count / THREADS),), (THREADS,), (x, *args))


def floats(*arrays: Any) -> bool:
    """Whether all are CuPy arrays of float32, or all of float64, that 32-bit indices can cover."""
    for x in arrays:
        if type(x) is not cupy.ndarray or x.dtype != arrays[0].dtype or not 0 < x.size < 1 << 31:
            return False
    return arrays[0].dtype.char in "fd"


def dense(x: Array) -> Array:
    """`x` in C order, without gaps."""
    return x if x.flags.c_contiguous else x.copy()
