"""Random programs of views and writes, against NumPy's values and finite differences."""

import operator
import random

import numpy
import pytest

import dezero.numpy as np
from dezero import Variable
from tests.helpers import close
from tests.numpy_code.checks import in_second_order, like_numpy, under_compile, under_vmap

X = numpy.sin(numpy.arange(1.0, 25)).reshape(2, 3, 4)


def some_index(choose, shape, arrays):
    items = []
    for n in shape[: choose.randint(0, len(shape))]:
        start = choose.randrange(n)
        slices = [slice(None), slice(start, None), slice(start, None, -1), slice(None, None, 2)]
        choices = [start, start - n, *slices]
        if arrays and not any(isinstance(i, list | numpy.ndarray) for i in items):
            mask = numpy.array([i == start or choose.random() < 0.5 for i in range(n)])
            choices += [[choose.randrange(n) for _ in range(3)], mask]
        items.append(choose.choice(choices))
    if choose.random() < 0.1:
        items.insert(choose.randint(0, len(items)), None)
    return tuple(items)


def new_array(choose, a):
    """A view of `a`, or a copy."""
    return choose.choice(
        [
            *[lambda: a[some_index(choose, a.shape, arrays=False)]] * 4,
            lambda: a[some_index(choose, a.shape, arrays=True)],
            lambda: a.T,
            lambda: a.reshape(-1),
            lambda: a.reshape(a.shape[::-1]),
            lambda: a.reshape(a.shape),
            lambda: a.ravel(),
            lambda: a.flatten(),
            lambda: a.copy(),
            lambda: +a,
            lambda: np.swapaxes(a, 0, -1),
            lambda: np.flip(a, 0),
            lambda: np.squeeze(a),
            lambda: np.tile(a, 1),
            lambda: np.zeros(a.shape),
            lambda: np.ones_like(a),
            lambda: np.cos(a),
            lambda: choose.choice(list(a)),
        ]
    )()


def values_for(choose, arrays, shape):
    """Something that broadcasts to `shape`: often a view, which may overlap the target."""
    fitting = [
        b for b in arrays if b.shape == shape[len(shape) - b.ndim :] and b.ndim <= len(shape)
    ]
    if fitting and choose.random() < 0.7:
        b = choose.choice(fitting)
        return choose.choice([b, b[::-1], np.sin(b)])
    b = choose.choice(arrays)
    return choose.choice([0.5, np.sin(b.sum()), b.flat[choose.randrange(b.size)]])


def write(choose, arrays, a, in_place):
    index = some_index(choose, a.shape, arrays=True)
    values = values_for(choose, arrays, numpy.empty(a.shape)[index].shape)
    whole = values_for(choose, arrays, a.shape)
    mask = numpy.arange(a.size).reshape(a.shape) % 3 == 0
    update = choose.choice([operator.iadd, operator.isub, operator.imul])
    # NumPy leaves it open what these do if the values overlap the target.
    apart, all_apart = values * 1, whole * 1
    choose.choice(
        [
            *[lambda: operator.setitem(a, index, values if _is_basic(index) else apart)] * 3,
            *[lambda: operator.setitem(a, index, update(a[index], values))] * 2,
            lambda: update(a, whole) if in_place else None,
            lambda: np.multiply(a, whole, out=a),
            lambda: np.add(whole, 1, out=a, where=mask),
            lambda: np.add.at(a, index, apart),
            lambda: np.multiply.at(a, index, apart),
            lambda: a.fill(np.sum(whole) / a.size),
            lambda: np.copyto(a, whole),
            lambda: np.put(a, [0, -1, 0], all_apart),
            lambda: np.putmask(a, mask, all_apart),
            lambda: np.fill_diagonal(a, all_apart) if a.ndim == 2 else None,
        ]
    )()


def _is_basic(index):
    return all(i is None or isinstance(i, int) for i in index)


def program(seed, in_place=True, steps=14):
    def f(x):
        choose, arrays, total = random.Random(seed), [x, x * x], 0
        for _ in range(steps):
            a = choose.choice(arrays)
            if choose.random() < 0.5:
                write(choose, arrays, a, in_place)
            elif (b := new_array(choose, a)).ndim:
                arrays.append(b)
            if choose.random() < 0.2:  # a later write must not change what was read here
                total = total + np.sum(np.sin(choose.choice(arrays)))
        weighted = [np.sin(a) * numpy.cos(numpy.arange(a.size)).reshape(a.shape) for a in arrays]
        return total + sum(y.sum() for y in weighted)

    return f


@pytest.mark.parametrize("seed", range(60))
def test_first_order(seed):
    like_numpy(program(seed), X)


@pytest.mark.parametrize("seed", range(100, 120))
def test_second_order_and_vmap(seed):
    in_second_order(program(seed), X)
    under_vmap(program(seed), X)


@pytest.mark.parametrize("seed", range(200, 204))
def test_compiled(seed):
    under_compile(program(seed), X)


@pytest.mark.parametrize("seed", range(300, 320))
def test_on_variables_outside_a_transform(seed, monkeypatch):
    f, x = program(seed, in_place=False), Variable(X.copy())
    gradient = like_numpy(f, X)
    monkeypatch.setattr(np, "zeros", lambda shape: Variable(numpy.zeros(shape)), raising=False)
    monkeypatch.setattr(np, "ones_like", lambda a: Variable(numpy.ones_like(a)), raising=False)
    f(x).backward()
    close(x.grad, gradient, 1e-9)
