"""im2col and col2im. Each thread makes its own results, so sums have a fixed order."""

import functools
import math
from typing import Any

import cupy
import numpy as np

from dezero.codegen.cuda.kernels.handwritten import Cuda, dense, floats
from dezero.codegen.cuda.launch import as_struct
from dezero.cuda import Array
from dezero.kernels import windows as kernels
from dezero.kernels.dispatch import tunes
from dezero.kernels.reduction import Shape
from dezero.kernels.windows import Pair, count_windows

HELPERS = """
struct Geometry { int N, C, H, W, OH, OW, KH, KW, SH, SW, PH, PW, DH, DW; };

// This thread's place (plane, row, column) among N * C planes of that height and width.
#define PLACE(height, width) \\
    int column = THREAD % width, row = THREAD / width % height; \\
    Long plane = THREAD / width / height; \\
    if (plane >= (Long) g.N * g.C) return;

// For each `tap` of the window at this place: its `pixel` in the plane, or -1 for padding.
#define TAPS(statements) \\
    for (int i = 0, tap = 0; i < g.KH; i++) for (int j = 0; j < g.KW; j++, tap++) { \\
        unsigned h = row * g.SH - g.PH + i * g.DH, w = column * g.SW - g.PW + j * g.DW; \\
        int pixel = h < g.H && w < g.W ? h * g.W + w : -1; \\
        statements; \\
    }

// For each `window` of the plane that covers the pixel at this place: the `tap` that does.
#define COVERS(statements) \\
    for (int i = 0, h = row + g.PH; i < g.KH && h >= 0; i++, h -= g.DH) { \\
        int oh = g.SH == 1 ? h : (unsigned) h / g.SH; \\
        if (oh * g.SH != h || oh >= g.OH) continue; \\
        for (int j = 0, w = column + g.PW; j < g.KW && w >= 0; j++, w -= g.DW) { \\
            int ow = g.SW == 1 ? w : (unsigned) w / g.SW; \\
            int window = oh * g.OW + ow, tap = i * g.KW + j; \\
            if (ow * g.SW == w && ow < g.OW) { statements; } \\
        } \\
    }

// Where (plane, tap, window) lies in patches (C, KH, KW, N, OH, OW).
#define PATCH(window) (((c * g.KH * g.KW + tap) * g.N + n) * g.OH * g.OW + window)
#define SAMPLE_AND_CHANNEL Long n = (unsigned) plane / g.C, c = plane - n * g.C;
"""

_unfold = Cuda(
    "unfold",
    "const T* x, T* patches, Geometry g",
    """
    PLACE(g.OH, g.OW) SAMPLE_AND_CHANNEL
    TAPS(patches[PATCH(row * g.OW + column)] = pixel < 0 ? 0 : x[plane * g.H * g.W + pixel])
    """,
    HELPERS,
)

_fold = Cuda(
    "fold",
    "const T* patches, T* x, Geometry g",
    """
    PLACE(g.H, g.W) SAMPLE_AND_CHANNEL
    T sum = 0;
    COVERS(sum += patches[PATCH(window)])
    x[THREAD] = sum;
    """,
    HELPERS,
)


@functools.lru_cache(1024)
def geometry(
    images: Shape, kernel: Pair, stride: Pair, pad: Pair, dilation: Pair = (1, 1)
) -> tuple[Shape, Array | None]:
    """The shape (N, C, OH, OW) of the windows, and the `Geometry`: None if 32 bits are too few."""
    counts = count_windows(images[2:], kernel, stride, pad, dilation)
    fields, shape = (*images, *counts, *kernel, *stride, *pad, *dilation), (*images[:2], *counts)
    fits = math.prod(images) > 0 and max(math.prod(images), math.prod(shape), *fields) < 1 << 30
    return shape, as_struct(np.array(fields, np.int32)) if fits else None


@tunes(kernels.unfold, "gpu")
def unfold(x: Array, kernel: Pair, stride: Pair, pad: Pair, dilation: Pair) -> Any:
    shape, g = geometry(x.shape, kernel, stride, pad, dilation)
    if g is None or not floats(x):
        return NotImplemented
    patches = cupy.empty((shape[1], *kernel, shape[0], *shape[2:]), x.dtype)
    _unfold.per_element(math.prod(shape), dense(x), patches, g)
    return patches


@tunes(kernels.fold, "gpu")
def fold(patches: Array, size: Pair, stride: Pair, pad: Pair, dilation: Pair) -> Any:
    shape = patches.shape[3], len(patches), *size
    g = geometry(shape, patches.shape[1:3], stride, pad, dilation)[1]
    if g is None or not floats(patches):
        return NotImplemented
    x = cupy.empty(shape, patches.dtype)
    _fold.per_element(x.size, dense(patches), x, g)
    return x
