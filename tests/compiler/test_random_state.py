"""Random stateful programs, compiled against eager. The seed of a failure is in its name."""

import collections
import random
import types

import numpy as np
import pytest

import dezero
import dezero.functions as F
from dezero import Parameter
from tests.compiler.twins import check

pytestmark = pytest.mark.usefixtures("replayed")


class Slot:
    __slots__ = ("value",)


def places():
    """Where programs keep things, each as a function that reads and one that writes."""
    box, slot, cls, cell = types.SimpleNamespace(), Slot(), type("Settings", (), {}), None
    items, table, layer = [None], collections.defaultdict(dict), dezero.Layer()

    def rebind(value):
        nonlocal cell
        cell = value

    def attribute(owner):
        return lambda: owner.value, lambda value: setattr(owner, "value", value)

    return [
        *map(attribute, (box, slot, cls, layer)),
        (lambda: cell, rebind),
        (lambda: items[-1], lambda value: items.__setitem__(0, value)),
        (lambda: table["a"]["b"], lambda value: table["a"].update(b=value)),
    ]


def train(s, a, b, n, x):
    s.w.cleargrad()
    F.sum(F.tanh(s.w * a.get()) * x).backward()
    s.w.data -= 0.1 * s.w.grad.data


def swap(s, a, b, n, x):
    first, second = a.get(), b.get()
    a.set(second), b.set(first)


# Each gets the shared state, two places of arrays, one of a number, and the call's argument.
ACTIONS = [
    lambda s, a, b, n, x: a.set(np.tanh(b.get() + x)),
    lambda s, a, b, n, x: a.set(b.get()),
    lambda s, a, b, n, x: a.set(b.get()[::-1]),
    lambda s, a, b, n, x: a.get().__iadd__(x / 2),
    lambda s, a, b, n, x: a.get().__setitem__(slice(1, None), b.get()[:-1]),
    lambda s, a, b, n, x: np.sin(b.get() * n.get(), out=a.get()),
    lambda s, a, b, n, x: x.__imul__(0.5),
    lambda s, a, b, n, x: n.set(n.get() + 1),
    lambda s, a, b, n, x: a.set(-a.get() if n.get() % 2 else a.get() + 1),
    lambda s, a, b, n, x: a.set(a.get() + dezero.random.normal(like=x)),
    lambda s, a, b, n, x: a.set(s.w.data * s.rate),
    lambda s, a, b, n, x: s.log.append(a.get().sum()),
    train,
    swap,
]

# What happens between two calls.
CHANGES = [
    *ACTIONS,
    lambda s, a, b, n, x: n.set(n.get() / 2),
    lambda s, a, b, n, x: setattr(s.w, "data", x + 1),
    lambda s, a, b, n, x: setattr(s, "w", Parameter(x + 2)),
    lambda s, a, b, n, x: setattr(s, "rate", s.rate / 2),
]


@pytest.mark.parametrize("seed", range(40))
def test_random_stateful_programs(seed):
    def program(wrap):
        rng = random.Random(seed)
        s = types.SimpleNamespace(w=Parameter(np.random.randn(3)), rate=1.0, log=[])
        found = [types.SimpleNamespace(get=get, set=put) for get, put in places()]
        rng.shuffle(found)
        arrays, numbers = found[:4], found[4:]
        for place in found:
            place.set(np.random.randn(3) if place in arrays else 1)

        def choose(actions):
            return rng.choice(actions), *rng.choices(arrays, k=2), rng.choice(numbers)

        lines = [choose(ACTIONS) for _ in range(rng.randint(1, 6))]

        @wrap
        def step(x):
            for action, *where in lines:
                action(s, *where, x)
            return x + arrays[0].get()

        for call in range(12):
            y = step(x := np.random.randn(3))
            shared = [np.shares_memory(a.get(), b.get()) for a in arrays for b in arrays]
            yield x, y, [place.get() for place in found], shared, s.w, s.w.grad, s.log
            if call > 3 and rng.random() < 0.5:
                change, *where = choose(CHANGES)
                change(s, *where, x)

    check(program)
