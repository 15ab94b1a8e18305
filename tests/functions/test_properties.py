"""Random shapes, axes, indices and expression graphs, against NumPy and finite differences."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from dezero import grad, jvp
from tests.cases.case import normal
from tests.functions.oracle import agrees
from tests.helpers import close

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=25)
shapes = npst.array_shapes(min_dims=1, max_dims=3, max_side=4)
any_shapes = npst.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)


def axis_of(shape):
    return st.integers(-len(shape), len(shape) - 1)


@seeded
@given(npst.mutually_broadcastable_shapes(num_shapes=2, max_dims=3, min_side=0, max_side=3))
def test_broadcasting(pair):
    a, b = (normal(*shape, seed=i) for i, shape in enumerate(pair.input_shapes))
    for f in (np.multiply, np.hypot, np.arctan2, np.logaddexp, np.fmax, np.kron):
        agrees(f, a, b)


@seeded
@given(shapes, st.data(), st.booleans())
def test_reductions(shape, data, keepdims):
    axis = data.draw(st.none() | axis_of(shape) | npst.valid_tuple_axes(len(shape)))
    for f in (
        np.sum,
        np.prod,
        np.var,
        np.std,
        np.ptp,
        np.median,
        np.nanmean,
        np.linalg.vector_norm,
    ):
        agrees(lambda x, f=f: f(x, axis=axis, keepdims=keepdims), normal(*shape))


@seeded
@given(npst.array_shapes(max_dims=2, min_side=0, max_side=9), st.data(), st.integers(-5, 5))
def test_functions_along_an_axis(shape, data, k):
    axis = data.draw(st.none() | axis_of(shape))
    for f in (np.cumsum, np.cumprod, np.sort, np.flip):
        agrees(lambda x, f=f: f(x, axis), normal(*shape))
    agrees(lambda x: [np.roll(x, k, axis), np.repeat(x, abs(k), axis)], normal(*shape))


@seeded
@given(any_shapes, st.data())
def test_indices_and_tiles(shape, data):
    indices = npst.basic_indices(shape, allow_newaxis=True)
    if shape and all(shape):
        indices |= npst.integer_array_indices(shape)
    index, reps = data.draw(indices), data.draw(any_shapes)
    agrees(lambda x: [x[index], np.tile(x, reps)], normal(*shape))


@seeded
@given(shapes, st.data())
def test_pad(shape, data):
    widths = [data.draw(st.tuples(st.integers(0, 9), st.integers(0, 9))) for _ in shape]
    for mode, options in [
        *[(mode, {}) for mode in ("constant", "edge", "wrap", "reflect", "symmetric", "minimum")],
        *[(mode, {"reflect_type": "odd"}) for mode in ("reflect", "symmetric")],
        ("linear_ramp", {"end_values": (1, -2)}),
        ("median", {"stat_length": (2, 3)}),
    ]:
        agrees(lambda x, m=mode, o=options: np.pad(x, widths, m, **o), normal(*shape))


@settings(seeded, max_examples=100)
@given(st.lists(st.text("ijkL", max_size=3), min_size=1, max_size=4), st.data())
def test_einsum(terms, data):
    sizes = {letter: data.draw(st.integers(0, 3)) for letter in "ijkL"}
    stacks = [data.draw(st.sampled_from([None, (), (1,), (2,), (3, 1)])) for _ in terms]
    pairs = list(zip(terms, stacks, strict=True))
    subscripts = ",".join(term if stack is None else "..." + term for term, stack in pairs)
    if data.draw(st.booleans()):
        letters = data.draw(st.permutations(sorted(set("".join(terms)))))
        subscripts += "->" + "".join(letters[: data.draw(st.integers(0, 4))]) + "..."
    xs = [normal(*(stack or ()), *map(sizes.get, term), seed=1) for term, stack in pairs]
    agrees(lambda *xs: np.einsum(subscripts, *xs), *xs)


STEPS = [
    lambda a, b: a + b.T,
    lambda a, b: a * b,
    lambda a, b: a @ b / 3,
    lambda a, b: np.arctan(a) - b.mean(0),
    lambda a, b: np.logaddexp(a, b[0]),
    lambda a, b: np.cumprod(np.tanh(a), 1) + np.roll(b, 1),
    lambda a, b: np.concatenate([a[1:], b[[0]]]),
    lambda a, b: np.linalg.solve(a @ a.T + np.eye(3), b),
    lambda a, b: np.tril(a) / np.hypot(b, 1),
    lambda a, b: np.einsum("ii,jk->kj", np.sin(a), b),
]
references = st.integers(0, 20)


@seeded
@given(st.lists(st.tuples(st.sampled_from(STEPS), references, references), min_size=1, max_size=8))
def test_expression_graphs(program):
    def f(x):
        nodes = [x, np.cos(x)]
        for step, i, j in program:
            nodes.append(step(nodes[-1 - i % len(nodes)], nodes[j % len(nodes)]))
        return np.sum(np.arctan(nodes[-1] + nodes[-2]))

    x, v = normal(3, 3) / 2, normal(3, 3, seed=1)
    agrees(f, x)
    close(jvp(f, (x,), (v,))[1], np.sum(grad(f)(x) * v))
    numerical = (grad(f)(x + 1e-6 * v) - grad(f)(x - 1e-6 * v)) / 2e-6
    close(grad(lambda x: np.sum(grad(f)(x) * v))(x), numerical, rtol=1e-4, atol=1e-6)
