"""What a compiled function reads and writes, wherever it lies, and the traps of a static graph."""

import dataclasses
import functools
import pathlib
import random
import types
from typing import NamedTuple

import numpy as np
import pytest

import dezero
import dezero.functions as F
from dezero import Parameter, Variable, optimizers
from dezero.compiler.cache import MAX_VARIANTS
from tests.compiler.twins import batch, check, mlp, state, training_step

pytestmark = pytest.mark.usefixtures("replayed")

weight = count = None
X = np.arange(3.0)


def read_global(x):
    global count
    count += 1
    return weight * x * count


def test_globals():
    def program(wrap):
        global weight, count
        count, f = 0, wrap(lambda x: read_global(x))
        for i in range(6):
            weight = np.full(3, i) if i < 4 else Parameter(X * i)
            yield f(X), count

    check(program, traces=3)


@dataclasses.dataclass(slots=True)
class Slotted:
    value: object


class Pair(NamedTuple):
    first: object
    second: object


def hiding_places(value):
    """Functions that read `value` by different routes."""
    module = types.ModuleType("settings")
    module.value = value

    class Holder:
        shared = value

        def __init__(self):
            self.value = self.w0 = value

        @property
        def derived(self):
            return self.value

        def method(self, x):
            return x * self.value

    def with_default(x, w=value, *, v=value):
        return x * w * v

    def with_attribute(x):
        return x * with_attribute.value

    with_attribute.value = value
    holder, slotted, pair, nest = Holder(), Slotted(value), Pair(1, value), {"a": [(value,)]}
    return [
        lambda x: x * module.value,
        lambda x: x * Holder.shared,
        lambda x: x * holder.derived,
        lambda x: x * getattr(holder, f"w{x.ndim - 1}"),
        lambda x: x * slotted.value,
        lambda x: x * pair.second,
        lambda x: x * nest["a"][0][0],
        holder.method,
        with_default,
        with_attribute,
        functools.partial(np.multiply, value),
    ]


@pytest.mark.parametrize("index", range(len(hiding_places(0))))
def test_an_array_is_followed_wherever_it_lies(index):
    def program(wrap):
        value = np.ones(3)
        f = wrap(hiding_places(value)[index])
        for _ in range(4):
            yield f(X)
            value += 1

    check(program, traces=1)


def test_python_arguments_are_not_frozen():
    def f(x, scale, axis=0, name="sum", flip=False):
        y = getattr(F, name)(Variable(x) * scale, axis)
        return {"y": -y if flip else y, "scale": scale + 1, "name": name}

    def program(wrap):
        g, x = wrap(f), batch(0, dtype=np.float32)[0]
        for scale in (2, 2, 3, 2.0, 2.5, 0.5, np.float64(2), np.float64(3), True):
            yield g(x, scale), g(x, scale)
        for options in ({"axis": 1}, {"axis": 0}, {"name": "max"}, {"flip": True}, {"flip": False}):
            yield g(x, 1.5, **options), g(x, 1.5, **options)

    check(program, rtol=1e-6)


def test_a_changing_number_is_traced_twice_at_most():
    def program(wrap):
        f = wrap(dezero.grad(lambda x, y: np.sqrt(x) * y + F.matmul(X, X) * max(y, 0.0)))
        for i in range(20):
            yield f(i + 1.0, 0.5 * i + 1)

    check(program, traces=2)


def test_a_number_that_must_be_known_gives_up_with_a_warning():
    f = dezero.compile(lambda x, n: x * float(n))
    with pytest.warns(UserWarning, match="an argument, lately .*, keeps changing"):
        assert [f(X, n)[1] for n in range(300)] == list(range(300))
    assert f.cache.traces < 16


def test_results_without_a_graph_are_fresh_constants():
    w = Parameter(X.copy())
    f = dezero.compile(lambda x: (x, x[1:], w, (y := w * x), y, np.ones(2)))
    x = X.copy()
    with dezero.no_grad():
        results = [y for _ in range(4) for y in f(x)]
    arrays = [x, w.data, *(y.data if isinstance(y, Variable) else y for y in results)]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    assert not any(y.creator or y.requires_grad for y in results if isinstance(y, Variable))


def test_arguments_that_alias_each_other_or_the_state():
    def program(wrap):
        total = np.ones(4)

        @wrap
        def f(a, b):
            a += 1
            total[...] += b
            return a * b

        a, b, both = np.ones(4), np.ones(4), np.ones(8)
        pairs = [(a, b), (a, a), (a, a[::-1]), (total, b), (both[:4], both[4:]), (a, total[:])]
        for pair in [*pairs, (both[:4], both[2:6]), (a, b)]:
            for _ in range(3):
                yield f(*pair), a, b, both, total

    check(program)


def test_variables_as_arguments_get_their_gradients():
    def program(wrap):
        f = wrap(lambda a, b: (a * a * b).backward())
        for same in (False, False, False, True, True, False):
            a = Variable(X + 1)
            b = a if same else Variable(a.data)
            yield f(a, b), a.grad, b.grad

    check(program, traces=2)


def test_a_result_may_be_fed_back():
    def program(wrap):
        f, x = wrap(lambda x: np.sin(x[::-1]) + x), X
        for _ in range(5):
            yield (x := f(x))

    check(program, traces=1)


def test_two_instances_do_not_share_a_capture():
    def program(wrap):
        class Trainer:
            def __init__(self):
                self.model, self.history = mlp(), []
                self.optimizer = optimizers.Adam().setup(self.model)

            @wrap
            def step(self, x, t):
                return training_step(self.model, self.optimizer)(x, t)

        trainers = Trainer(), Trainer()
        for i in range(5):
            for trainer in trainers:
                trainer.history.append(trainer.step(*batch(i)))
                yield trainer.history, state(trainer.model)

    check(program, traces=2)


def test_side_effects_happen_at_every_call(capsys):
    def program(wrap):
        seen, stats = [], types.SimpleNamespace(calls=0, last=None, total=np.zeros(()))

        @wrap
        def f(x):
            stats.calls += 1
            stats.last = x * 2
            stats.total += x.sum()
            seen.append((stats.calls, x.max()))
            print("sum", stats.total, sep=": ")

        for i in range(7):
            yield f(X + i), seen, vars(stats), capsys.readouterr().out

    check(program, traces=1)


def test_stored_arrays_keep_their_identity():
    def program(wrap):
        box = types.SimpleNamespace(a=np.ones(3), b=np.zeros(3), c=None)

        @wrap
        def f(x):
            box.a, box.b = box.b, box.a
            box.a += x
            box.c = x

        for _ in range(5):
            x = X.copy()
            yield f(x), vars(box), box.c is x

    check(program, traces=1)


def test_a_function_object_that_is_reused():
    def program(wrap):
        leaky, w = F.LeakyReLU(0.1), Parameter(X - 1)
        f = wrap(lambda x: leaky(leaky(w * x)).backward())
        for i in range(5):
            yield f(X - i), w.grad
            leaky.slope = 0.1 if i < 2 else 0.3

    check(program, traces=2)


def test_many_shapes_are_traced_only_if_they_keep_coming():
    f = dezero.compile(lambda x: x.sum())
    assert all(f(np.ones(n)) == n for _ in range(5) for n in range(50))
    assert f.cache.traces == 8
    assert all(f(np.ones(49)) == 49 for _ in range(200))
    assert f.cache.traces == 9


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr("dezero.compiler.cache.PATIENCE", 1)
    f = dezero.compile(lambda x: x.sum())
    for n in range(MAX_VARIANTS + 5):
        assert f(np.ones(n)) == f(np.ones(n)) == n
    assert len(f.cache.variants) == MAX_VARIANTS


def test_an_older_graph_notices_a_compiled_update():
    w = Parameter(X.copy())

    @dezero.compile
    def shrink():
        w.data *= 0.5

    for _ in range(3):
        y = w * w
        shrink()
        with pytest.raises(RuntimeError, match="was changed since"):
            y.backward()


def test_a_compiled_function_inside_another():
    def program(wrap):
        model = mlp()
        inner = wrap(training_step(model, optimizers.Adam()))
        outer = wrap(lambda x, t: inner(x, t) + inner(-x, t))
        for i in range(4):
            yield outer(*batch(i)), inner(*batch(i)), state(model)

    check(program, traces=2)


@pytest.mark.parametrize("number", [float, np.float32])
def test_the_sign_of_a_zero_argument_is_seen(number):
    angle = dezero.compile(lambda x, y: np.arctan2(y, x))
    x = np.array(-1.0)
    got = [float(angle(x, number(zero))) for zero in (0.0, 0.0, 0.0, -0.0, -0.0, 0.0)]
    assert got == pytest.approx(np.pi * np.array([1, 1, 1, -1, -1, 1]))


def test_a_seeded_generator_of_the_standard_library_can_stay():
    scaled = dezero.compile(lambda x: x * random.Random(1).random())
    assert [float(scaled(np.ones(()))) for _ in range(4)] == [random.Random(1).random()] * 4


def test_an_object_that_is_replaced_between_calls_may_gain_attributes_and_items():
    class Sample:
        def __init__(self, x):
            self.x = x

        @functools.cached_property
        def square(self):
            return self.x * self.x

    def program(wrap):
        run = types.SimpleNamespace()

        @wrap
        def f(x):
            run.metrics["total"] = y = x * run.sample.square * len(run.file.suffix)
            return y

        for i in range(12):
            run.sample, run.metrics = Sample(X + i), {}
            run.file = pathlib.Path("a.png" if i % 2 else "a.jpeg")  # which caches its parts
            yield f(X), run.metrics, vars(run.sample)

    check(program, traces=2)
