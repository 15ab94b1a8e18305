"""What cannot be captured raises CompileError at the user's line, and changes nothing."""

import collections
import itertools
import random
import threading
import time
import warnings

import numpy as np
import pytest
from numpy.random import default_rng, rand

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero import CompileError, Parameter

pytestmark = pytest.mark.usefixtures("replayed")

rng, counter, queue, table = np.random.default_rng(0), itertools.count(), collections.deque(), {}
names, seen = [], set()


def accumulate_in_plain_array(y):
    total = np.arange(3.0)
    total += y.data  # here


def assign_to_plain_array(y):
    out = np.arange(3.0)
    out[0] = y.data[0]  # here


def swallow(y):
    try:
        return float(y.sum())  # here
    except Exception:
        return 0.0


def grow_a_dict(y):
    table[len(table)] = y  # here


def read_and_append(y):
    names.append(len(names))  # here


OFFENCES = {
    "if": lambda y: 1 if y.sum() > 0 else 2,
    "float": lambda y: float(y.data[0]),
    "item": lambda y: y.sum().item(),
    "format": lambda y: f"{y.data[0]:.2f}",
    "asarray": lambda y: np.asarray(y.data),
    "mask": lambda y: y[y > 1],
    "unique": lambda y: np.unique(y.data),
    "where": lambda y: np.where(y.data > 1),
    "index": lambda y: np.arange(9)[y.data.argmax()],
    "np.random": lambda y: y + np.random.randn(3),
    "get_array_module": lambda y: y + dezero.cuda.get_array_module(y).random.rand(3),
    "imported": lambda y: y + rand(3),
    "generator": lambda y: y + rng.random(3),
    "new generator": lambda y: y + np.random.default_rng().random(3),
    "new bit generator": lambda y: y + np.random.Generator(np.random.PCG64()).random(3),
    "imported default_rng": lambda y: y + default_rng().random(3),
    "open": lambda y: open(__file__).close(),
    "np.load": lambda y: np.loadtxt(["1 2 3"]),
    "set": lambda y: seen.add(len(seen)),
    "random": lambda y: y * random.random(),
    "new Random": lambda y: y * random.Random().random(),
    "new SystemRandom": lambda y: y * random.SystemRandom().random(),
    "clock": lambda y: y * time.time(),
    "iterator": lambda y: y * next(counter),
    "deque": lambda y: queue.append(y),
    "+=": accumulate_in_plain_array,
    "setitem": assign_to_plain_array,
    "swallowed": swallow,
    "dict": grow_a_dict,
    "list": read_and_append,
}


@pytest.mark.parametrize("offence", OFFENCES.values(), ids=OFFENCES)
def test_offences(offence):
    w = Parameter(np.ones(3))
    data, done = w.data, 0

    @dezero.compile
    def step(x):
        w.data += 1
        return offence(w * x)

    with pytest.raises(CompileError) as caught:
        for done in range(8):  # noqa: B007 (it counts the calls that succeed)
            step(np.arange(3.0))
    assert w.data is data and list(data) == [1 + done] * 3
    *_, place, text = str(caught.value).splitlines()
    assert __file__ in place
    assert text.endswith("# here") or f"line {offence.__code__.co_firstlineno}" in place
    with pytest.raises(CompileError):
        step(np.arange(3.0))
    assert np.random.rand is rand


def test_backward_into_the_previous_call():
    rnn = L.RNN(3, in_size=2)
    step = dezero.compile(lambda x: F.sum(rnn(x)).backward())
    step(np.ones((1, 2)))
    with pytest.raises(CompileError, match="reset_state"):
        step(np.ones((1, 2)))


def test_backward_into_a_compiled_training_step():
    rnn = L.RNN(3, in_size=2)
    optimizer = dezero.optimizers.SGD().setup(rnn)

    @dezero.compile
    def step(x):
        rnn.reset_state()
        rnn(x).backward()
        optimizer.update()

    for _ in range(3):
        step(np.ones((1, 2)))
    with pytest.raises(CompileError, match="edge of a compiled training step"):
        rnn.h.backward()


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: lambda: x, "cannot return a new function"),
        (lambda x: setattr(dezero.Config, "train", not dezero.Config.train), "leave Config"),
    ],
)
def test_what_cannot_outlive_a_trace(f, message):
    f = dezero.compile(f)
    with dezero.using_config("train", True), pytest.raises(CompileError, match=message):
        for _ in range(3):
            f(np.ones(2))


def test_a_functions_own_error_is_raised_as_it_is():
    f = dezero.compile(lambda x, n: x[n])
    assert [f(np.arange(3), 2) for _ in range(3)] == [2, 2, 2]
    with pytest.raises(IndexError):
        f(np.arange(3), 5)


def test_an_unforeseen_obstacle_runs_eagerly_with_a_warning():
    f = dezero.compile(lambda x: x * x.strides[0])
    f(np.ones(1))
    with pytest.warns(UserWarning, match="uncompiled.*strides"):
        assert f(np.ones(1)) == 8


def test_the_warning_names_the_value_and_the_line():
    lock = threading.Lock()
    f = dezero.compile(lambda x: x * lock.locked())
    f(np.ones(1))
    with pytest.warns(UserWarning, match=r"(?s)cannot follow lock.*test_errors.*lock\.locked"):
        assert f(np.ones(1)) == 0
    with lock, warnings.catch_warnings(action="error"):
        assert f(np.ones(1)) == 1


def test_compile_needs_a_function():
    with pytest.raises(TypeError, match="takes a function"):
        dezero.compile(3)
