"""Writes, views and aliases, in programs that import plain NumPy."""

import copy
import gc
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest

import dezero
import dezero.functions as F
from dezero import Variable
from dezero.functions.arrays import assignment
from tests.cases.case import normal
from tests.helpers import close, param, var
from tests.numpy_code.checks import in_second_order, like_numpy, under_vmap

CURE = "import dezero.numpy as np"


def through_a_view(x):
    inner = x[1:-1]
    inner += x[0, 0] * (x[2:] - x[:-2])
    return np.sum(x**2)


def in_a_helper(x):
    def kick(v, a):
        v += a

    v = 2 * x
    kick(v, x**2)
    return np.sum(v**2)


def scalars_are_not_changed(x):
    a = b = x[0, 0]
    a += x[1, 1]
    c = d = x[2, 2, ...]
    c *= 3
    return a * b + d * x.sum()


def rows_of_a_loop(x):
    for i, row in enumerate(x):
        row *= row[i]
    return np.sum(np.sin(x))


def diagonals(x):
    seen = x.diagonal()
    np.einsum("ii->i", x)[:] *= x[0]
    x.flat[1::4] = x[3, 0] ** 2
    return np.sum(seen**2) + np.sum(np.sin(x))


def windows(x):
    pairs = np.lib.stride_tricks.sliding_window_view(x[0], 2)
    x[0, 1] *= x[1, 1]
    return np.sum(np.prod(pairs, axis=1))


def parts_of_complex_numbers(x):
    z = x * (1 + 2j)
    real = z.real
    z.imag[0] = x[1] ** 2
    z[2] *= z[3]
    real[1] += 1
    z.imag *= x
    return np.sum(np.abs(z) * real)


def with_out(x):
    y = np.empty_like(x)
    assert np.matmul(x, x, out=y) is y
    np.sum(y, axis=0, out=x[0])
    np.cumsum(x[1], out=y[:, 1])
    np.maximum.accumulate(x[2], out=y[2])
    safe = np.divide(1, np.maximum(y, 0), out=np.zeros_like(x), where=y > 0)
    return np.sum(np.sin(x + y)) + np.sum(np.sin(safe / 100))


def with_masks(x):
    x[x < 0] = 0.5
    x.sort(axis=0)
    np.put_along_axis(x, np.argmax(x, axis=1, keepdims=True), x[0, 0], axis=1)
    return np.sum(x**2 * normal(4, 4))


def with_out_by_position(x):
    y = np.zeros_like(x)
    np.dot(x, x, y)
    np.clip(y, -1, 1, y)
    y.dot(y, out=x)
    np.nan_to_num(y, copy=False)[0] *= x[1, 2]
    return np.sum(x.sum(0, float) * y.view())


def through_a_checkpoint(x):
    @dezero.checkpoint
    def block(h, other):
        h += np.sin(h) * other
        return h * other

    y = block(x[1:], x[0])
    y += 1
    x[0] = 0
    return np.sum(y * x[1:])


def around_another_transform(x):
    def inner(y, other):
        y[0] *= other[0]
        return np.sum(y**3)

    g = dezero.grad(inner)(x, x)
    alias = g
    g += x
    return np.sum(np.sin(alias) * x)


PROGRAMS = [
    *(through_a_view, in_a_helper, scalars_are_not_changed, rows_of_a_loop, diagonals, windows),
    *(parts_of_complex_numbers, with_out, with_masks, through_a_checkpoint),
    *(around_another_transform, with_out_by_position),
]


@pytest.mark.parametrize("f", PROGRAMS)
def test_like_numpy(f):
    like_numpy(f, normal(4, 4))
    in_second_order(f, normal(4, 4))
    under_vmap(f, normal(4, 4))


def test_orders_that_follow_the_memory():
    def f(x):
        y = x.T
        y.ravel("K")[1] *= 2
        y.reshape(-1, order="A")[2] *= 3
        y.astype(float, order="C").ravel()[3] = 0
        return np.sum(np.sin(x))

    like_numpy(f, normal(2, 3))
    with pytest.raises(TypeError, match="lie in memory"):
        dezero.vmap(f)(normal(2, 2, 3))


@pytest.mark.filterwarnings("ignore:Setting the shape")
def test_the_shape_can_be_set():
    def f(x):
        row = x[1]
        x.shape = -1
        x[2] *= x[0]
        return np.sum(row**2) + x.item(1) * x.reshape(2, 2).item(1, 1)

    like_numpy(f, normal(2, 2))


def test_a_reshape_that_had_to_copy_is_an_array_of_its_own():
    def f(x):
        transposed = x.T
        flat = transposed.reshape(-1)
        x[0] *= 2
        flat[1] *= 3
        return np.sum(np.sin(x)) + np.sum(flat**2)

    like_numpy(f, normal(2, 3))
    under_vmap(f, normal(2, 3))


def test_a_mask_may_pick_the_values_too():
    def f(x):
        x[x < 0] *= x[x < 0]
        np.place(x, x > 1, x[0] * 2)
        return np.sum(x**3)

    like_numpy(f, normal(3, 3))


COPIES = [
    lambda x: np.tile(x, 1),
    lambda x: np.repeat(x, 1, axis=0),
    lambda x: np.pad(x, 0),
    lambda x: np.roll(x, 0),
    lambda x: np.concatenate([x]),
    lambda x: np.stack([x]),
    lambda x: np.sum(x, axis=()),
    lambda x: np.take(x, 0, axis=0),
    lambda x: np.resize(x, 4),
    lambda x: np.full_like(x, x[0, 0]),
    lambda x: np.meshgrid(x[0], x[1])[0],
    lambda x: np.delete(x, 0, axis=0),
    lambda x: x[:, 0].ravel(),
    lambda x: x.T.reshape(-1),
    lambda x: x.astype(float),
    lambda x: x.T.flatten(),
    copy.copy,
]
VIEWS = [
    lambda x: np.split(x, 2)[1],
    lambda x: np.atleast_3d(x),
    lambda x: np.rot90(x),
    lambda x: np.expand_dims(x, 1),
    lambda x: x.T.copy().T,
    lambda x: x.reshape(-1, order="F"),
    lambda x: x.astype(float, copy=False),
    lambda x: x.real,
    lambda x: x[:, 0].reshape(-1),
    lambda x: x[None, ..., ::-1],
]


@pytest.mark.parametrize("make", COPIES + VIEWS)
@pytest.mark.parametrize("written_before", [False, True])
def test_a_result_shares_memory_where_numpys_does(make, written_before):
    def f(x):
        if written_before:
            x[1, 1] *= 2
        y = make(x)
        y *= 3
        x[0] += 1
        return np.sum(np.sin(x)) + np.sum(np.sin(y))

    like_numpy(f, normal(2, 2))


def test_what_numpy_makes_read_only_is_so():
    def f(x):
        np.broadcast_to(x, (2, 3))[0] = 1

    with pytest.raises(ValueError, match="read-only"):
        dezero.grad(f)(np.ones(3))


@pytest.mark.parametrize(
    ("index", "values", "error"), [(3, 0.0, IndexError), (slice(2), np.ones(3), ValueError)]
)
def test_a_failed_write_changes_nothing(index, values, error):
    x = var([1, 2, 3]) * 2
    x[0] = 5
    with pytest.raises(error):
        x[index] = values
    close(x, [5, 4, 6])


@pytest.mark.parametrize("mode", ["reverse", "forward", "reverse twice", "forward of reverse"])
def test_many_writes_copy_the_array_a_few_times(mode, monkeypatch):
    def f(x):
        y = x * 1
        for i in range(1, len(y)):
            y[i] = np.sin(y[i - 1]) * x[i]
            y[i - 1 : i + 1] *= 0.5
        return np.sum(y**2)

    def counted(self, x):
        y = destination(self, x)
        copies.append(y is not x)
        return y

    copies, destination, x = [], assignment.Write._destination, normal(200)
    monkeypatch.setattr(assignment.Write, "_destination", counted)
    {
        "reverse": lambda: dezero.grad(f)(x),
        "forward": lambda: dezero.jvp(f, (x,), (x,)),
        "reverse twice": lambda: dezero.hvp(f, x, x),
        "forward of reverse": lambda: dezero.jvp(dezero.grad(f), (x,), (x,)),
    }[mode]()
    assert len(copies) > 400 and sum(copies) < 20


# ---------------------------------------------------------------- plain arrays
def assigns_an_element(x):
    np.zeros(3)[0] = x[0]


def assigns_a_slice(x):
    np.zeros(3)[:2] = x[:2]


def adds_at(x):
    np.add.at(np.zeros(3), [0, 0, 1], x)


def passes_out(x):
    np.sin(x, out=np.zeros(3))


def updates_a_view(x):
    u = np.ones(4)
    inner = u[1:]
    inner += x
    return np.sum(u**2)


def updates_an_alias(x):
    u = alias = np.ones(3, np.float32)
    u *= x
    return np.sum(alias * x)


@pytest.mark.parametrize(
    "f",
    [assigns_an_element, assigns_a_slice, adds_at, passes_out, updates_a_view, updates_an_alias],
)
def test_a_write_that_cannot_be_followed_names_the_cure(f):
    for transform in (dezero.grad(f), lambda x: dezero.jvp(f, (x,), (x,))):
        with pytest.raises(TypeError, match=CURE):
            transform(np.ones(3))


def test_a_plain_accumulator_works_and_is_left_unchanged():
    start = np.ones(3)

    def f(x):
        total = start
        total += x * x
        return total.sum()

    close(dezero.grad(f)(np.arange(3.0)), [0, 2, 4])
    close(start, [1, 1, 1])


def test_a_matrix_may_be_refilled():
    def f(k):
        A, u = np.eye(40), k * np.ones(40)
        for step in range(3):
            A[0, 0] = 1 + step
            u = A @ (A @ u)
        return u[0]

    like_numpy(f, 1.0)


def test_a_large_matrix_is_read_only_meanwhile():
    A = np.eye(300)

    def f(u):
        u = A @ u
        A[0, 0] = 2

    with pytest.raises(ValueError, match="read-only") as raised:
        dezero.grad(f)(np.ones(300))
    assert CURE in raised.value.__notes__[0] and A.flags.writeable


@pytest.mark.parametrize("statistic", [np.mean, np.var, np.std, np.sum])
def test_statistics_of_a_list(statistic):
    like_numpy(lambda x: statistic([x, x**2, 1.0]) * x, 1.5)


def test_a_masked_array_is_not_silently_wrong():
    data = np.ma.masked_invalid([1.0, 2.0, np.nan])
    for mean in (0.5, np.ones(3)):
        with pytest.raises(TypeError):
            dezero.grad(lambda mu: np.sum((data - mu) ** 2))(mean)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_the_product_of_a_numpy_matrix_is_refused():
    with pytest.raises(TypeError, match="write @"):
        dezero.grad(lambda x: np.sum(np.matrix(np.eye(2)) * x))(np.ones((2, 1)))


def test_a_pullback_may_call_full():
    total = dezero.custom_vjp(lambda x: (np.sum(x), lambda g: (np.full(x.shape, g),)))
    close(dezero.jvp(total, (np.ones(3),), (np.ones(3),))[1], 3)


def test_a_checkpoint_may_not_write_into_an_array_from_outside():
    def f(x):
        y = x * 2
        dezero.checkpoint(lambda h: y.fill(h[0]))(x)

    with pytest.raises(TypeError, match="checkpoint: the function writes"):
        dezero.grad(f)(np.ones(2))


# ---------------------------------------------------------------- Variables
def test_on_variables_plus_equals_makes_a_new_one():
    def f(x):
        h = skip = F.sin(x)
        h += x
        return np.sum(h * skip)

    x = np.array([1.0, 2.0])
    expected = (np.cos(x) + 1) * np.sin(x) + (np.sin(x) + x) * np.cos(x)
    close(dezero.grad(f)(x), expected)
    close(dezero.grad(f)(Variable(x)), expected)


def test_a_leaf_that_is_written_to_gets_the_gradient_of_its_first_values():
    data = np.array([1.0, 2.0, 3.0])
    x = Variable(data)
    before = x * x
    x[0] = x[1] * x[2]
    (before + x).backward()
    close(x.grad, [2, 4 + 1 + 3, 6 + 1 + 2])
    close(data, [1, 2, 3])
    close(pickle.loads(pickle.dumps(x)), [6, 2, 3])


def test_weights_are_set_under_no_grad_only():
    W = param([[1, 2], [3, 4]])
    with pytest.raises(TypeError, match="no_grad"):
        W[0][0] = 0
    with dezero.no_grad():
        W[0][0] = 0
        W[1] *= 2
    close(W, [[0, 2], [6, 8]])
    assert type(W) is dezero.Parameter and W.creator is None


def test_a_write_under_no_grad_keeps_the_graph_of_the_other_elements():
    x = var([1, 2])
    y = x * x
    with dezero.no_grad():
        y[0] = x[1]
    y.backward()
    close(x.grad, [0, 4])


@pytest.mark.parametrize("cut", ["unchain", "no_grad"])
def test_a_view_that_is_cut_off_does_not_keep_the_graph(cut):
    y = F.sin(var([1, 2]))
    function = weakref.ref(y.creator)
    with dezero.using_config("enable_backprop", cut == "unchain"):
        state = y[1:]
    state.unchain()
    del y
    gc.collect()
    assert function() is None


def test_the_graph_keeps_no_sums_that_are_never_read():
    def f(u, k):
        for _ in range(20):
            kept = u[2:] + u[:-2]
            u[1:-1] += 0.2 * (kept - 2 * u[1:-1] + 1)
            u[1:-1] = u[1:-1] + k * (kept * 0.1 + 1) + np.sin(kept) * 0.01
        return np.sum(u**2)

    def linear(u):
        for _ in range(20):
            u = 0.5 * (u + u) + 0.1 * (u - 1)
        return u.sum()

    u = normal(20_000)
    close(dezero.grad(f, (0, 1))(u, 0.1)[1], dezero.jvp(f, (u, 0.1), (None, 1.0))[1])
    tracemalloc.start()
    close(dezero.grad(linear)(u), np.full_like(u, 1.1**20))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * u.nbytes  # of 100 arrays
    in_second_order(lambda u: f(u, u[0] / 10), u[:2000])
