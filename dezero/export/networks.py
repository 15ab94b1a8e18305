"""Rules for the kernels of networks, which stay named operators."""

import functools
import math
from typing import Any

import numpy as np

from dezero.dtypes import is_float
from dezero.export.arithmetic import usual
from dezero.export.builder import RULES, Builder, NoForm, Open, Tensor, rule
from dezero.kernels import (
    activation,
    attention,
    convolution,
    error_function,
    int8,
    linear,
    normalization,
    pooling,
    resizing,
    sequence,
    smooth_relu,
    softmax,
)

RMS_OPSET = 23


def _activation(kind: str, g: Builder, x: Tensor) -> str:
    return g.within(usual(g.y.dtype), kind, x)


RULES[activation.relu] = functools.partial(_activation, "Relu")
RULES[activation.sigmoid] = functools.partial(_activation, "Sigmoid")
RULES[activation.softplus] = lambda g, x: g.single("Softplus", x)
RULES[activation.leaky_relu] = lambda g, x, slope: g.single("LeakyRelu", x, alpha=float(slope))
RULES[smooth_relu.gelu] = lambda g, x: g.single("Gelu", x)
RULES[error_function.erf] = lambda g, x: g.single("Erf", x)


@rule(smooth_relu.swish)
def _swish(g: Builder, x: Tensor, a: float, b: float) -> str:
    if (a, b) == (smooth_relu.TANH_LINEAR, smooth_relu.TANH_CUBIC):
        return g.single("Gelu", x, approximate="tanh")
    x = z = g.tensor(x, dtype := usual(g.y.dtype))
    if (a, b) != (1, 0):
        cubic = g.op("Mul", g.op("Mul", x, x), g.tensor(b, dtype))
        z = g.op("Mul", x, g.op("Add", cubic, g.tensor(a, dtype)))
    return g.narrowed(g.op("Mul", x, g.op("Sigmoid", z)), dtype)


def _to_the_end(g: Builder, x: Tensor, axes: Any) -> tuple[Tensor, list[int]]:
    """`x` with `axes` last, and the order of axes that undoes that."""
    order = [i for i in range(x.ndim) if i not in axes] + list(axes)
    return g.transpose(x, order), np.argsort(order).tolist()


def _softmax(kind: str, g: Builder, x: Tensor, axis: Any) -> Any:
    axes = range(x.ndim) if axis is None else [i % x.ndim for i in np.ravel(axis).tolist()]
    if len(axes) == 1:
        return g.within(usual(g.y.dtype), kind, x, axis=axes[0])
    x, back = _to_the_end(g, x, axes)
    kept = x.ndim - len(axes)
    rows = g.reshape(x, (*x.shape[:kept], math.prod(x.shape[kept:])))
    y = Tensor(g.within(usual(g.y.dtype), kind, rows, axis=-1), rows.shape, g.y.dtype)
    return g.transpose(g.reshape(y, x.shape), back)


RULES[softmax.softmax] = functools.partial(_softmax, "Softmax")
RULES[softmax.log_softmax] = functools.partial(_softmax, "LogSoftmax")


@rule(linear.linear)
def _linear(g: Builder, x: Tensor, W: Tensor, b: Tensor | None) -> str:
    dtype = usual(g.y.dtype)
    if x.ndim == W.ndim == 2 and is_float(dtype) and (b is None or b.ndim <= 2):
        return g.within(dtype, "Gemm", x, W, *[b] * (b is not None))
    y = g.op("MatMul", g.tensor(x, dtype), g.tensor(W, dtype))
    return g.narrowed(y, dtype) if b is None else g.within(dtype, "Add", y, b)


@rule(int8.product)
def _int8_product(g: Builder, x: Tensor, values: Tensor, scales: Tensor, transposed: bool) -> str:
    """The weights stay 8 bits in the file."""
    rows, blocks = scales.shape[0], math.prod(scales.shape[1:])
    wide = Tensor(g.cast(values, x.dtype), values.shape, x.dtype)
    spread = np.repeat(np.arange(blocks), int8.BLOCK)[: values.shape[1]]
    W = g.op("Mul", wide, g.op("Gather", g.reshape(scales, (rows, blocks)), spread, axis=1))
    return g.op("Gemm", x, W, transB=int(transposed))


@rule(convolution.conv2d)
def _conv2d(g: Builder, x: Tensor, W: Tensor, b: Any, *settings: Any) -> str:
    return g.single("Conv", x, W, *[b] * (b is not None), **_window(W, *settings))


@rule(convolution.deconv2d)
def _deconv2d(g: Builder, x: Tensor, W: Tensor, b: Any, size: Any, *settings: Any) -> str:
    window = _window(W, *settings)
    sides = zip(size, x.shape[2:], W.shape[2:], *settings[:3], strict=True)
    extra = [n - (s * (m - 1) + d * (k - 1) + 1 - 2 * p) for n, m, k, s, p, d in sides]
    return g.single("ConvTranspose", x, W, *[b] * (b is not None), output_padding=extra, **window)


def _window(W: Tensor, stride: Any, pad: Any, dilation: Any, groups: int) -> dict[str, Any]:
    shape = {"kernel_shape": W.shape[2:], "strides": stride, "pads": (*pad, *pad)}
    return shape | {"dilations": dilation, "group": groups}


def _pool(kind: str, g: Builder, x: Tensor, kernel: Any, stride: Any, pad: Any, **more: Any) -> str:
    if any(p >= k for p, k in zip(pad, kernel, strict=True)):
        raise NoForm("with padding as wide as its window")
    return g.single(kind, x, kernel_shape=kernel, strides=stride, pads=(*pad, *pad), **more)


RULES[pooling.max_pool] = functools.partial(_pool, "MaxPool")
RULES[pooling.average_pool] = functools.partial(_pool, "AveragePool", count_include_pad=1)


@rule(resizing.resize)
def _resize(g: Builder, x: Tensor, size: Any, mode: str, scales: Any, corners: bool) -> Any:
    old = x.shape[-len(size) :]
    if any(isinstance(n, Open) for n in (*old, *size)):
        raise NoForm("along the open axis")
    ratios = [new / n for new, n in zip(size, old, strict=True)]
    if x.ndim == 4 and len(size) == 2 and list(scales or ratios) == ratios and is_float(x.dtype):
        shape = None, None, g.y.shape
        if mode == "nearest" and all(ratio in (1, 2, 4, 8) for ratio in ratios):
            placing = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            return g.single("Resize", x, *shape, mode=mode, **placing)
        if mode in ("linear", "cubic"):
            places = "align_corners" if corners else "half_pixel"
            return g.single("Resize", x, *shape, mode=mode, coordinate_transformation_mode=places)
    # Runtimes round other positions in ways of their own, so the graph gets the taps.
    dtype = x.dtype if mode == "nearest" else usual(x.dtype)
    y = g.tensor(x, dtype).name
    for axis, (positions, weights) in resizing.passes(x.shape, size, False, mode, scales, corners):
        if mode == "nearest":
            y = g.op("Gather", y, positions[:, 0], axis=axis)
        else:
            spread = g.tensor(weights.reshape(weights.shape + (1,) * (-1 - axis)), dtype)
            terms = g.op("Mul", g.op("Gather", y, positions, axis=axis), spread)
            y = g.op("ReduceSum", terms, [axis], keepdims=0)
    return g.narrowed(y, dtype)


@rule(normalization.rescale)
def _rescale(g: Builder, x: Tensor, *rest: Any) -> Tensor:
    """x is (N, C, positions), a view of the images that BatchNormalization takes themselves."""
    *vectors, eps = rest
    if x.source is not None and x.source.shape[:2] == x.shape[:2]:
        x = x.source
    vectors = [g.reshape(vector, x.shape[1:2]) for vector in vectors]
    y = g.within(usual(g.y.dtype), "BatchNormalization", x, *vectors, epsilon=float(eps))
    return g.reshape(Tensor(y, x.shape, g.y.dtype), g.y.shape)


@rule(normalization.normalize)
def _normalize(
    g: Builder, x: Tensor, gamma: Tensor, beta: Tensor, axes: Any, eps: float, centered: bool
) -> Tensor:
    dtype = usual(g.y.dtype)
    settings: dict[str, Any] = {"epsilon": float(eps), "axis": -len(axes)}
    kind = "LayerNormalization" if centered else "RMSNormalization"
    g.opset = g.opset if centered else max(g.opset, RMS_OPSET)
    if tuple(axes) == (x.ndim - 1,) and gamma.shape == x.shape[-1:]:
        if x.source is not None and x.source.shape[-1:] == x.shape[-1:]:
            x = x.source
        x, gamma, beta = (g.tensor(each, dtype) for each in (x, gamma, beta))
        y = g.op(kind, x, gamma, *[beta] * centered, **settings)
        if not centered and (beta.array is None or beta.array.any()):
            y = g.op("Add", y, beta)
        return g.reshape(Tensor(g.narrowed(y, dtype), x.shape, g.y.dtype), g.y.shape)
    x, back = _to_the_end(g, g.tensor(x, dtype), axes)
    ones = g.op("Expand", g.tensor(1, dtype), x.shape[-len(axes) :])
    plain = g.transpose(Tensor(g.op(kind, x, ones, **settings), x.shape, dtype), back)
    y = g.within(dtype, "Add", g.op("Mul", plain, g.tensor(gamma, dtype)), beta)
    return Tensor(y, g.y.shape, g.y.dtype)


@rule(attention.attention)
def _attention(
    g: Builder, q: Tensor, k: Tensor, v: Tensor, mask: Any, causal: bool, scale: float
) -> str:
    dtype = usual(g.y.dtype)
    q, k, v = (g.tensor(x, dtype) for x in (q, k, v))
    keys = g.transpose(k, [*range(k.ndim - 2), k.ndim - 1, k.ndim - 2])
    scores, seen = g.op("Mul", g.op("MatMul", q, keys), g.tensor(scale, dtype)), mask
    if causal:
        everything = g.op("Expand", np.True_, (q.shape[-2], k.shape[-2]))
        lead = g.op("Sub", g.tensor(k.shape[-2], np.int64), g.tensor(q.shape[-2], np.int64))
        past = g.op("Trilu", everything, lead, upper=0)
        seen = past if mask is None else g.op("And", past, mask)
    if seen is not None:
        scores = g.op("Where", seen, scores, g.tensor(-np.inf, dtype))
    weights = g.op("Softmax", scores, axis=-1)
    if mask is not None or (causal and q.shape[-2] != k.shape[-2]):  # a query may see no key
        weights = g.op("Where", seen, weights, g.tensor(0, dtype))
    return g.narrowed(g.op("MatMul", weights, v), dtype)


# For each cell: the operator, its attributes, and our gates in the order that it takes them.
_CELLS: dict[str, tuple[str, dict[str, Any], list[int]]] = {
    "lstm": ("LSTM", {}, [0, 3, 1, 2]),
    "gru": ("GRU", {"linear_before_reset": 1}, [1, 0, 2]),
    "tanh": ("RNN", {"activations": ["Tanh"]}, [0]),
    "relu": ("RNN", {"activations": ["Relu"]}, [0]),
}


@rule(sequence.sequence)
def _sequence(
    g: Builder, x: Tensor, Wx: Tensor, b: Tensor, Wh: Tensor, lengths: Any, cell: str,
    reverse: bool, *state: Tensor,
) -> list[str]:  # fmt: skip
    (kind, settings, gates), size = _CELLS[cell], Wh.shape[0]
    columns = np.arange(Wh.shape[1]).reshape(-1, size)[gates].ravel()
    from_h = np.full(len(columns), b.shape[0])  # the place of a 0, but for a GRU's last gate
    if cell == "gru":
        from_h[-size:] = np.arange(3 * size, 4 * size)

    def rearranged(W: Tensor, order: Any) -> Any:
        """(..., gates * H) as (1, gates * H, ...). It has one more column, of zeros, to pick."""
        W, padding = g.tensor(W, np.float32), [(0, 0)] * (W.ndim - 1) + [(0, 1)]
        if W.array is not None:
            return np.pad(W.array, padding)[..., order].T[None]
        picked = g.op("Gather", g.op("Pad", W, np.transpose(padding).ravel()), order, axis=-1)
        return g.op("Unsqueeze", g.op("Transpose", picked), [0])

    weights = (
        rearranged(Wx, columns),
        rearranged(Wh, columns),
        rearranged(b, np.r_[columns, from_h]),
    )
    first = [g.op("Unsqueeze", g.tensor(h, np.float32), [0]) for h in state]
    counts = None if lengths is None else g.tensor(lengths, np.int32)
    y, *last = g.op(
        kind, g.transpose(g.tensor(x, np.float32), (1, 0, 2)), *weights, counts, *first,
        hidden_size=size, direction="reverse" if reverse else "forward", results=1 + len(state),
        **settings,
    )  # fmt: skip
    if counts is not None:  # for an empty sequence a runtime gives zeros, and not the first state
        empty = g.op("Unsqueeze", g.op("Equal", counts, np.int32(0)), [1])
        last = [g.op("Where", empty, *pair) for pair in zip(first, last, strict=True)]
    y = g.op("Transpose", g.op("Squeeze", y, [1]), perm=[1, 0, 2])
    return [g.narrowed(name, np.float32) for name in (y, *(g.op("Squeeze", h, [0]) for h in last))]
