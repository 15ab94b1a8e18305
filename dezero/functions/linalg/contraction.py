"""Products that sum over shared axes. All come down to transposes and one matrix product."""

import functools
import math
import string
import sys
from collections import Counter
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dezero.core.dispatch import implements
from dezero.core.variable import Variable
from dezero.dtypes import conjugated
from dezero.functions.arguments import as_inputs, cast, permuted
from dezero.functions.arrays.joining import stack, with_ndim
from dezero.functions.arrays.rearranging import diagonal
from dezero.functions.arrays.shape import moveaxis
from dezero.functions.arrays.views import viewed
from dezero.functions.linalg.products import dot, matmul
from dezero.kernels.reduction import Shape

__all__ = ["einsum", "kron", "outer", "tensordot"]

Labelled = tuple[Any, list[Any]]
"""An array, and a label for each of its axes."""


def _grouped(term: Labelled, *groups: list[Any]) -> Any:
    """The array with each group of labels merged into one axis."""
    x, labels = term
    axes = [[labels.index(label) for label in group] for group in groups]
    shape = [math.prod(x.shape[i] for i in group) for group in axes]
    return permuted(x, [i for group in axes for i in group]).reshape(shape)


def _contract(a: Labelled, b: Labelled, keep: set[Any]) -> Labelled:
    """The product of two arrays, summed over the labels that they share and that are not kept."""
    batch = [label for label in a[1] if label in b[1] and label in keep]
    summed = [label for label in a[1] if label in b[1] and label not in keep]
    left = [label for label in a[1] if label not in b[1]]
    right = [label for label in b[1] if label not in a[1]]
    stacks = [batch] if batch else []
    rows, columns = _grouped(a, *stacks, left, summed), _grouped(b, *stacks, summed, right)
    y = rows @ columns if summed else rows * columns
    sizes = dict(zip(a[1] + b[1], a[0].shape + b[0].shape, strict=True))
    labels = batch + left + right
    return y.reshape([sizes[label] for label in labels]), labels


def _summed_to(term: Labelled, keep: set[Any]) -> Labelled:
    x, labels = term
    axes = tuple(i for i, label in enumerate(labels) if label not in keep)
    return x.sum(axes) if axes else x, [label for label in labels if label in keep]


def _distinct(x: Any, labels: list[Any], sizes: dict[Any, int]) -> Labelled:
    """Take the diagonal of a label that repeats, and drop the axes that are only broadcast."""
    for label, times in Counter(labels).items():
        for _ in range(times - 1):
            i, j = [k for k, other in enumerate(labels) if other == label][:2]
            if x.shape[i] != x.shape[j]:
                raise ValueError(f"einsum: the axes {label!r} of {x.shape} differ in length")
            x = diagonal(x, 0, i, j)
            labels = [*(other for k, other in enumerate(labels) if k not in (i, j)), label]
    kept = [label for label, n in zip(labels, x.shape, strict=True) if n == sizes[label]]
    return x.reshape([sizes[label] for label in kept]), kept


def _labels(term: str, hidden: int) -> list[Any]:
    """Letters, and for the axes behind "..." the numbers -hidden to -1."""
    before, dots, after = term.partition("...")
    return [*before, *range(-hidden if dots else 0, 0), *after]


@functools.lru_cache(256)
def _plan(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[Any, ...]:
    """The labels of the inputs and of the output, their sizes, and the order of contraction."""
    dummies = [np.broadcast_to(0.0, shape) for shape in shapes]
    try:
        path = np.einsum_path(subscripts, *dummies, optimize=("greedy", sys.maxsize))[0][1:]
    except (ValueError, IndexError) as error:
        raise ValueError(f"einsum: {subscripts!r} does not fit {shapes}: {error}") from None
    terms, arrow, result = subscripts.replace(" ", "").partition("->")
    pairs = list(zip(terms.split(","), shapes, strict=True))
    inputs = [_labels(term, len(shape) - len(term) + 3) for term, shape in pairs]
    sizes: dict[Any, int] = {}
    for labels, shape in zip(inputs, shapes, strict=True):
        for label, n in zip(labels, shape, strict=True):
            sizes[label] = n if sizes.get(label, 1) == 1 else sizes[label]
    hidden = sum(isinstance(label, int) for label in sizes)
    if not arrow:
        result = "..." + "".join(sorted(c for c in terms if c.isalpha() and terms.count(c) == 1))
    if hidden and "..." not in result:
        raise ValueError(f"einsum: the output of {subscripts!r} needs '...' as well")
    return inputs, _labels(result, hidden), sizes, path


def _from_sublists(operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """`x, [0, 1], y, [1], [0]` as `"AB,B->A", x, y`."""
    letters = string.ascii_uppercase + string.ascii_lowercase

    def spell(labels: Any) -> str:
        return "".join("..." if i is ... else letters[i] for i in labels)

    result = "->" + spell(operands[-1]) if len(operands) % 2 else ""
    return ",".join(map(spell, operands[1::2])) + result, *operands[:-1:2]


@implements(np.einsum)
def einsum(*operands: Any, optimize: Any = False, dtype: Any = None) -> Variable:
    """Einstein summation, as `np.einsum`. Operands are always contracted in a cheap order.

    >>> einsum("ij,j", np.eye(2), np.array([3.0, 4.0]))
    variable([3. 4.])
    """
    subscripts, *arrays = operands if isinstance(operands[0], str) else _from_sublists(operands)
    xs = [cast(x, dtype, "safe") for x in as_inputs(*arrays)]
    if len(xs) > 1:
        return _einsum(subscripts, *xs)
    step = functools.partial(np.einsum, subscripts)  # which gives a view, unless it sums
    return viewed(xs[0], step, functools.partial(_einsum, subscripts), by_gathering=True)


def _einsum(subscripts: str, *xs: Any) -> Variable:
    inputs, output, sizes, path = _plan(subscripts, tuple(x.shape for x in xs))
    terms = [_distinct(x, labels, sizes) for x, labels in zip(xs, inputs, strict=True)]
    for step in path:
        first, *group = [terms[i] for i in step]
        terms = [term for i, term in enumerate(terms) if i not in step]
        while group:
            other = group.pop()
            keep = set(output).union(*(labels for _, labels in terms + group))
            first = _summed_to(first, keep | set(other[1]))
            first = _contract(first, _summed_to(other, keep | set(first[1])), keep)
        terms.append(first)
    y, labels = _summed_to(terms[0], set(output))
    return permuted(y, [labels.index(label) for label in output])


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Variable:
    """Sums over the last `axes` axes of `a` and the first of `b`, or over two lists of axes."""
    a, b = as_inputs(a, b)
    of_a, of_b = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    of_a, of_b = normalize_axis_tuple(of_a, a.ndim), normalize_axis_tuple(of_b, b.ndim)
    if [a.shape[i] for i in of_a] != [b.shape[i] for i in of_b]:
        raise ValueError(f"tensordot: axes {of_a} of {a.shape} and {of_b} of {b.shape} differ")
    labels = [of_a[of_b.index(i)] if i in of_b else a.ndim + i for i in range(b.ndim)]
    return _contract((a, list(range(a.ndim))), (b, labels), set())[0]


@implements(np.inner)
def _inner(a: Any, b: Any, /) -> Variable:
    a, b = as_inputs(a, b)
    return tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0)


@implements(np.outer)
def outer(a: Any, b: Any) -> Variable:
    """The products (N, M) of each of the N elements of `a` with each of the M of `b`."""
    a, b = as_inputs(a, b)
    return a.reshape(a.size, 1) * b.reshape(-1)


@implements(np.linalg.outer)
def _outer_of_vectors(x1: Any, x2: Any, /) -> Variable:
    x1, x2 = as_inputs(x1, x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(f"outer: needs two vectors, not {x1.shape} and {x2.shape}")
    return outer(x1, x2)


@implements(np.kron)
def kron(a: Any, b: Any) -> Variable:
    """The Kronecker product: blocks in the shape of `b`, each scaled by an element of `a`."""
    a, b = as_inputs(a, b)
    a, b = with_ndim(a, b.ndim), with_ndim(b, a.ndim)
    scales = a.reshape([length for n in a.shape for length in (n, 1)])
    block = b.reshape([length for n in b.shape for length in (1, n)])
    return (scales * block).reshape([n * m for n, m in zip(a.shape, b.shape, strict=True)])


@implements(np.vecdot, np.linalg.vecdot)
def _vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Variable:
    a, b = (moveaxis(x, axis, -1) for x in as_inputs(x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot: the vectors have lengths {a.shape[-1]} and {b.shape[-1]}")
    return (conjugated(a) * b).sum(-1)


@implements(np.cross)
def _cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Variable:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = as_inputs(a, b)
    u, v = list(moveaxis(a, axisa, 0)), list(moveaxis(b, axisb, 0))
    if not {len(u), len(v)} <= {2, 3}:
        raise ValueError(f"cross: needs vectors of 2 or 3 elements, not {len(u)} and {len(v)}")
    z = u[0] * v[1] - u[1] * v[0]
    if len(u) == len(v) == 2:
        return z
    uz, vz = (w[2] if len(w) == 3 else 0 for w in (u, v))
    return stack([u[1] * vz - uz * v[1], uz * v[0] - u[0] * vz, z], axisc)


@implements(np.linalg.multi_dot)
def _multi_dot(arrays: Any) -> Variable:
    xs = as_inputs(*arrays)
    if len(xs) < 2:
        raise ValueError(f"multi_dot: needs at least two arrays, not {len(xs)}")
    while len(xs) > 1:  # the longest shared axis goes first
        i = max(range(1, len(xs)), key=lambda i: xs[i].shape[:1])
        xs[i - 1 : i + 1] = [dot(xs[i - 1], xs[i])]
    return xs[0]


@implements(np.vdot)
def _vdot(a: Any, b: Any, /) -> Variable:
    a, b = as_inputs(a, b)
    return matmul(conjugated(a).reshape(-1), b.reshape(-1))


implements(np.linalg.matmul)(matmul)
implements(np.linalg.tensordot)(tensordot)
implements(np.linalg.cross)(lambda x1, x2, /, *, axis=-1: _cross(x1, x2, axis=axis))
if hasattr(np, "matvec"):  # since NumPy 2.2
    implements(np.matvec)(lambda A, x: matmul(A, as_inputs(A, x)[1][..., None])[..., 0])
    implements(np.vecmat)(
        lambda x, A: matmul(conjugated(as_inputs(A, x)[1])[..., None, :], A)[..., 0, :]
    )
