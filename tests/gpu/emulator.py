"""Runs our CUDA source on the CPU, behind the stand-in's arrays.

The system's C++ compiler builds each kernel with emulator.h. That checks the kernels' results,
their arguments and their barriers. It cannot check how CuPy or a card really behave.
"""

import ctypes
import functools
import re
import subprocess
import tempfile
import types
from pathlib import Path

import numpy as np

from tests.gpu import standin

HEADER = Path(__file__).with_suffix(".h")
OPTIONS = "-std=c++17", "-w", "-shared", "-fPIC", "-pipe", "-fno-exceptions", "-ffp-contract=off"
LINKING = "-nostdlib"  # which halves the time. This process has loaded the C library already.
FAULTS = {1: "the arguments do not fit the parameters", 2: "some threads missed a barrier"}
MAX_THREADS, MAX_ARGUMENT_BYTES = 256, 4096


@functools.cache
def _library(source):
    names = re.findall(r"__global__ void (?:__launch_bounds__\(\d+\) )?(\w+)", source)
    text = "\n".join([source, *[f"EXPORT({name})" for name in names]])
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "kernels.so")
        command = ["gcc", *OPTIONS, LINKING, "-include", HEADER, "-x", "c++", "-", "-o", built]
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return ctypes.CDLL(str(built))


def _as_bytes(x):
    """An argument as CuPy passes it."""
    if type(x) is standin.ndarray:
        x = np.int64(x.data.ptr)
    elif type(x) is np.ndarray and x.size != 1:
        raise TypeError("a NumPy array must have one element to be passed by value")
    return np.asarray(x).tobytes()


class RawKernel:
    launches = 0

    def __init__(self, code, name, options=()):
        self.code, self.name = code, name

    def __call__(self, grid, block, args):
        (blocks,), (threads,), values = grid, block, list(map(_as_bytes, args))
        assert blocks > 0 and 0 < threads <= MAX_THREADS
        assert sum(map(len, values)) <= MAX_ARGUMENT_BYTES
        if Stream.captured is None:
            self._run(blocks, threads, values)
        else:
            Stream.captured.append(functools.partial(self._run, blocks, threads, values))

    def _run(self, blocks, threads, values):
        RawKernel.launches += 1
        addresses = (ctypes.c_char_p * len(values))(*values)
        sizes = (ctypes.c_int * (len(values) + 1))(*map(len, values), 0)
        launch = getattr(_library(self.code), f"launch_{self.name}")
        if fault := launch(blocks, threads, addresses, sizes):
            raise RuntimeError(f"{self.name}: {FAULTS[fault]}")


class RawModule:
    def __init__(self, *, code, options=()):
        self.get_function = functools.partial(RawKernel, code)


class Stream:
    """Only for capturing a graph, which keeps the arguments' bytes but no array alive."""

    captured = None

    def __init__(self, non_blocking):
        assert non_blocking, "the default stream cannot be captured"

    def __enter__(self):
        return self

    def __exit__(self, *error):
        Stream.captured = None

    def begin_capture(self):
        Stream.captured = []

    def end_capture(self):
        launches = Stream.captured
        return types.SimpleNamespace(launch=lambda: [run() for run in launches])


def _empty(shape, dtype=float):
    """Filled with NaN, or a huge integer, to show an element that no kernel writes."""
    values = np.empty(shape, dtype)
    values.reshape(-1).view(np.uint8).fill(0xFF)
    return standin.ndarray.holding(values)


def _gemm(dtype, handle, flip_a, flip_b, m, n, k, alpha, *rest):
    """cuBLAS's gemmStridedBatched: c = alpha a b + beta c, for matrices stored by columns."""
    a, a_pitch, a_step, b, b_pitch, b_step, beta, c, c_pitch, c_step, count = rest

    def stack(address, rows, columns, pitch, step, flipped):
        if flipped:
            return stack(address, columns, rows, pitch, step, False).swapaxes(1, 2)
        assert pitch >= rows, "CUBLAS_STATUS_INVALID_VALUE"
        strides = np.multiply((step, 1, pitch), np.dtype(dtype).itemsize).tolist()
        return standin.at_address(address, (count, rows, columns), dtype, tuple(strides))

    alpha, beta = (standin.at_address(address, (), dtype, None) for address in (alpha, beta))
    out = stack(c, m, n, c_pitch, c_step, False)
    result = stack(a, m, k, a_pitch, a_step, flip_a) @ stack(b, k, n, b_pitch, b_step, flip_b)
    out[...] = alpha * result + (beta * out if beta else 0)


def modules():
    """What to put in `sys.modules` as "cupy" and "cupyx"."""
    made = standin.modules(RawKernel=RawKernel, RawModule=RawModule, empty=_empty)
    cublas = types.SimpleNamespace(
        sgemmStridedBatched=functools.partial(_gemm, np.float32),
        dgemmStridedBatched=functools.partial(_gemm, np.float64),
    )
    runtime = types.SimpleNamespace(getDevice=lambda: 0)
    vars(made["cupy"].cuda).update(
        Stream=Stream, cublas=cublas, get_cublas_handle=lambda: None, runtime=runtime
    )
    return made
