"""`dezero.numpy`."""

import importlib
import operator
import pickle

import numpy
import pytest

import dezero
import dezero.numpy as np
from dezero import Variable
from dezero.numpy.linalg import solve
from tests.cases.case import normal
from tests.helpers import close, var
from tests.numpy_code.checks import like_numpy, under_compile, under_vmap


def test_outside_a_transform_it_is_numpy():
    assert set(numpy.__all__) <= set(dir(np)) and all(hasattr(np, name) for name in numpy.__all__)
    assert np.ndarray is numpy.ndarray and np.float32 is numpy.float32 and np.pi == numpy.pi
    results = [np.zeros(2), np.r_[1.0, 2], np.add.outer([1.0], [2]), solve(np.eye(1), [1.0])]
    assert all(type(y) is numpy.ndarray for y in results)
    assert importlib.import_module("dezero.numpy.lib.stride_tricks") is numpy.lib.stride_tricks
    assert pickle.loads(pickle.dumps(np.sin)) is np.sin
    with pytest.raises(AttributeError, match="no_such_name"):
        _ = np.no_such_name


MAKERS = [
    lambda: np.zeros(3),
    lambda: np.ones((1, 3))[0],
    lambda: np.full(3, 2.0),
    lambda: np.eye(3)[1],
    lambda: np.arange(3.0),
    lambda: np.linspace(0, 1, 3),
    lambda: np.array([1.0, 2, 3]),
    lambda: np.asarray([1, 2, 3], dtype=float),
    lambda: np.copy(normal(3)),
    lambda: np.zeros_like(normal(3)),
    lambda: np.sin(normal(3)),
    lambda: np.r_[0.0:3.0],
    lambda: np.mgrid[0:1:3j],
    lambda: np.meshgrid([1.0], [1.0, 2, 3])[1].ravel(),
    lambda: np.fromfunction(lambda i: i / 2, (3,)),
    lambda: np.fromiter(range(3), float),
    lambda: np.fft.fftfreq(3),
    lambda: np.linalg.inv(normal(3, 3))[0],
    lambda: np.unique(np.array([3.0, 1, 2, 1])),
    lambda: np.vectorize(lambda a: a + 0.5)([1, 2, 3]),
    lambda: np.arange(3) / 2,
    lambda: np.arange(3).astype(float),
    lambda: np.arange(6).reshape(2, 3).mean(0),
    lambda: np.arange(6).reshape(2, 3).std(0),
    lambda: (np.linspace(0, 1, 3) > 0.2).astype(float),
    lambda: np.linspace(0, 3, 3).astype(int) / 2,
    lambda: np.argsort(np.ones(3)) * 0.5,
    lambda: np.random.default_rng(0).normal(size=3),
]


@pytest.mark.parametrize("make", MAKERS)
def test_new_arrays_take_derivatives(make):
    def f(x):
        y = make()
        tail = y[1:]
        y[0] = x[0] ** 2
        tail *= x[1]
        return np.sum(y**2)

    like_numpy(f, [1.0, 2.0])
    under_vmap(f, np.array([1.0, 2.0]))


LISTS = [
    lambda a, b: np.array([[a, 1], [b, a * b]]),
    lambda a, b: np.array(a, ndmin=2),
    lambda a, b: np.asarray((a, b), dtype=complex).real,
    lambda a, b: np.sin([a, b]),
    lambda a, b: np.mean([a, b, 1]),
    lambda a, b: np.linalg.det([[a, 1], [2, b]]),
    lambda a, b: np.dot([1.0, 2], [a, b]),
    lambda a, b: np.vstack([[a, b], [1, 2]]),
    lambda a, b: np.concatenate([[a], [1, b]]),
    lambda a, b: np.block([[a, 1], [2, b]]),
    lambda a, b: np.diag([a, b]),
    lambda a, b: np.full((2, 2), a),
    lambda a, b: np.full_like(np.ones(2), b),
    lambda a, b: np.r_[a, 0:2, [b, 3]],
    lambda a, b: np.r_["0,2", [a, b], [1, 2]],
    lambda a, b: np.c_[[a, b], [1, 2]],
    lambda a, b: np.add.reduce([a, b]),
    lambda a, b: np.polyval([a, b], 2.0),
    lambda a, b: np.interp(0.3, [0, 1], [a, b]),
    lambda a, b: sum(i * x for (i,), x in np.ndenumerate([b, a])),
    lambda a, b: np.fromiter((a * i for i in range(3)), float),
    lambda a, b: np.vectorize(lambda u, v: u if u > v else u * v)([a, b], 1.5),
]


@pytest.mark.parametrize("make", LISTS)
def test_lists_of_variables_count_as_arrays(make):
    gradient = like_numpy(lambda x: np.sum(np.sin(make(*x))), [1.0, 2.0])
    x = var([1, 2])
    np.sum(np.sin(make(*x))).backward()
    close(x.grad, gradient)


def test_arrays_and_scalars_are_told_apart():
    def f(x):
        assert isinstance(x, np.ndarray) and isinstance(normal(2), np.ndarray)
        assert np.isscalar(x[0]) and not np.isscalar(x) and not isinstance(x[0], np.ndarray)
        assert np.asarray(x) is x and np.array(x) is not x
        return x.sum()

    like_numpy(f, [1.0, 2.0])


def test_other_arguments_take_derivatives_and_are_left_unchanged():
    def f(x, work, *, more):
        work[1:] = x**2
        more += x
        return work.sum() * more[0]

    work, more = np.ones(3), np.zeros(2)
    close(dezero.grad(f)(np.array([1.0, 2.0]), work, more=more), [8, 4])
    close(work, [1, 1, 1])
    close(more, [0, 0])


def test_a_view_of_an_array_from_outside_stays_plain():
    outside = np.zeros(4)

    def f(x):
        np.reshape(outside, (2, 2))[0] = x

    with pytest.raises(TypeError, match="dezero.numpy"):
        dezero.grad(f)(np.ones(2))


def test_a_function_may_make_arrays_in_its_forward():
    class Double(dezero.Function):
        def forward(self, x):
            y = np.zeros(x.shape)
            y[:] = 2 * x
            return y

        def backward(self, gy):
            return gy * Variable(np.full(gy.shape, 2.0))

    close(dezero.grad(lambda x: Double()(x).sum())(np.ones(2)), [2, 2])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.random.default_rng(0).gamma(x[0]),
        lambda x: np.polynomial.legendre.legval(1, x),
    ],
)
def test_a_function_without_a_rule_is_not_taken_for_a_write(f):
    with pytest.raises(TypeError, match="NumPy's function has no rule"):
        dezero.grad(f)(np.ones(2))


def test_a_range_moves_with_its_start_and_its_step():
    like_numpy(lambda x: np.sum(np.sin(np.arange(*x))), [0.1, 2.0, 0.3])
    like_numpy(lambda x: np.sum(np.arange(x[0])) * x[0], [2.5])


def test_a_conversion_to_integers_loses_no_derivative():
    def f(x):
        cells = np.zeros(2, int)
        cells[:] = x
        return np.sum(x[np.int32(x)] * cells) + x[np.int64(x[0])]

    like_numpy(f, [1.5, 0.5])


@pytest.mark.parametrize("legacy", [False, True])
def test_samples_are_numpys_and_have_derivatives(legacy):
    def f(x):
        np.random.seed(0)
        rng = np.random if legacy else np.random.default_rng(0)
        rows = list(x)
        rng.shuffle(rows)
        y = rows[0] * rng.normal(x[0], x[1]) + rng.uniform(x[2, 0], 9, (4, 2))
        rng.shuffle(y)
        return np.sum(np.sin(y * rng.permutation(x) + rng.normal(x[0, 0])))

    like_numpy(f, np.arange(1, 9).reshape(4, 2) / 4)


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("make", [numpy.random.default_rng, numpy.random.RandomState])
def test_numpys_own_shuffle_never_loses_rows(make):
    def f(x):
        make(0).shuffle(x)
        return np.sum(x * np.arange(x.size).reshape(x.shape))

    like_numpy(f, np.arange(6.0))
    rows = np.arange(12.0).reshape(6, 2)
    with pytest.raises(TypeError, match="shuffle would lose rows"):
        dezero.grad(f)(rows)
    with pytest.raises(TypeError, match="shuffle would lose rows"):
        dezero.grad(lambda w, x: w * f(x))(1.0, rows)
    with pytest.raises(TypeError, match="shuffle would lose rows"):
        f(x := Variable(rows.copy()))
    assert (x.data == rows).all()


def test_every_way_to_assign_a_row_acts_as_in_numpy():
    def f(x):
        x[0], x[1] = x[1], x[0]
        operator.setitem(x, 2, x[0] * x[3])
        x.__setitem__(3, x[2] * x[1])
        x[...] = x[numpy.random.default_rng(0).permutation(len(x))]
        return np.sum(x * np.arange(8).reshape(4, 2))

    like_numpy(f, normal(4, 2))


@pytest.mark.parametrize("kind", [list, np.array])
def test_compile_does_not_freeze_a_shuffle(kind):
    def f(x):
        np.random.shuffle(weights := kind([1.0, 2.0]))
        return x @ weights

    compiled = dezero.compile(dezero.grad(f))
    with pytest.raises(dezero.CompileError, match="cannot use .*random"):
        for _ in range(2):
            compiled(np.ones(2))


def test_an_array_chosen_by_a_mask_takes_derivatives():
    def f(x):
        y = np.where(x > 1, 1.0, 0.0)
        y[0] = x[1]
        return np.sum(y * x)

    for check in (like_numpy, under_vmap, under_compile):
        check(f, np.array([0.5, 2.0]))


def test_a_write_that_a_stand_in_cannot_follow_raises():
    def f(x):
        y = alias = (x > 1) * 1.0
        y += x
        return np.sum(alias**2)

    like_numpy(f, [0.5, 2.0])
    for transform in (dezero.vmap, dezero.compile):
        with pytest.raises(TypeError, match="into a plain array"):
            transform(dezero.grad(f))(np.ones((2, 2)))
