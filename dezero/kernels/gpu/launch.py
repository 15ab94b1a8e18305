"""Compiles and launches CUDA kernels that are written once for float and double."""

from typing import Any

import cupy
import numpy as np

from dezero.cuda import Array

THREADS = 256

_PREAMBLE = r"""
typedef long long Long;
#define INF ((T) __int_as_float(0x7f800000))
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
#define SHARED_OUT(j, n) for (unsigned j = threadIdx.x; j < n; j += blockDim.x)

// Every thread of the block calls this, and each gets the result.
template <bool maximum> __device__ T across_block(T x) {
    __shared__ T warps[32];
    for (int gap = 16; gap; gap /= 2) {
        T other = __shfl_xor_sync(~0u, x, gap);
        x = maximum ? fmax(x, other) : x + other;
    }
    __syncthreads();
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = x;
    __syncthreads();
    x = warps[0];
    for (int i = 1; i < blockDim.x / 32; i++) x = maximum ? fmax(x, warps[i]) : x + warps[i];
    return x;
}
#define block_sum across_block<false>
#define block_max across_block<true>
"""


class Cuda:
    """A kernel in which `T` is the floating type. It is compiled at its first launch.

    Arrays arrive as pointers, Python's integers as `Long` and its floats as `double`.
    """

    def __init__(self, name: str, parameters: str, body: str, helpers: str = "") -> None:
        code = f'{_PREAMBLE}{helpers}\nextern "C" __global__ void {name}({parameters}) {{{body}}}'
        self.versions = {
            char: cupy.RawKernel(f"typedef {ctype} T;{code}", name)
            for char, ctype in (("f", "float"), ("d", "double"))
        }

    def launch(self, dtype: np.dtype[Any], grid: tuple[int, ...], threads: int, *args: Any) -> None:
        """Run a grid of blocks, each of so many threads."""
        self.versions[dtype.char](grid, (threads,), args)

    def per_element(self, count: int, x: Array, *args: Any) -> None:
        """Run at least `count` threads on `x` and `args`."""
        self.versions[x.dtype.char]((-(-count // THREADS),), (THREADS,), (x, *args))

    def per_row(self, rows: int, width: int, x: Array, *args: Any) -> None:
        """Run a block for each row, on `x`, `args` and then `width`."""
        threads = min(32 * -(-width // 256), 1024)
        self.versions[x.dtype.char]((rows,), (threads,), (x, *args, width))


def floats(*arrays: Any) -> bool:
    """Whether all are CuPy arrays of float32, or all of float64, that 32-bit indices can cover."""
    for x in arrays:
        if type(x) is not cupy.ndarray or x.dtype != arrays[0].dtype or not 0 < x.size < 1 << 31:
            return False
    return arrays[0].dtype.char in "fd"


def dense(x: Array) -> Array:
    """`x` in C order, without gaps."""
    return x if x.flags.c_contiguous else x.copy()


def struct(fields: Array) -> Array:
    """The contents of a NumPy array as one argument, which the kernel takes as a struct."""
    return np.frombuffer(fields, f"V{fields.nbytes}")
