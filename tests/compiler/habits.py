"""Ordinary Python habits inside a function that is to be compiled.

Each entry builds fresh state and returns `(f, change)`. `f(x)` is called again and again, and
`change(i)` runs between the calls: it alters what `f` reads, or returns what `f` has written.
"""

import abc
import bisect
import collections
import contextlib
import contextvars
import copy
import csv
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import heapq
import importlib
import io
import itertools
import json
import logging
import math
import operator
import os
import pathlib
import pickle
import queue
import random
import re
import statistics
import string
import sys
import threading
import time
import types
import typing
import uuid
import warnings
import weakref
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dezero
import dezero.functions as F
import dezero.layers as L
import dezero.numpy as dnp
from dezero import Parameter, Variable

COMPILED = {}
"""The habits that must be compiled."""

REFUSED = {}
"""Those that may also raise CompileError, or run eagerly with a warning."""


def compiled(habit):
    COMPILED[habit.__name__] = habit


def refused(habit):
    REFUSED[habit.__name__] = habit


class Box:
    def __init__(self, **fields):
        vars(self).update(fields)

    def get(self):
        return self.k


def reader(read, make=Box):
    """The habit of reading the attribute `k` of `make(k=...)` by `read`."""

    def habit():
        box = make(k=1.0)
        return lambda x: x * read(box), lambda i: setattr(box, "k", i + 2.0)

    return habit


def item_reader(read, make=dict):
    def habit():
        table = make({"k": 1.0, "j": 3.0})
        return lambda x: x * read(table), lambda i: table.update(k=i + 2.0)

    return habit


def writer(write, make):
    """The habit of `write(target, x)`, for a target from `make()`."""

    def habit():
        target = make()

        def f(x):
            write(target, x)
            return x

        return f, lambda i: repr(target.getvalue() if hasattr(target, "getvalue") else target)

    return habit


def pure(f):
    return lambda: (f, lambda i: None)


@dataclasses.dataclass
class Settings:
    k: float
    sizes: list = dataclasses.field(default_factory=lambda: [1, 2])

    @property
    def double(self):
        return 2 * self.k


@dataclasses.dataclass(slots=True)
class Slots:
    k: float


@dataclasses.dataclass(frozen=True)
class Frozen:
    k: object


class Point(typing.NamedTuple):
    a: object
    b: object = 2.0

    def total(self):
        return self.a + self.b


class Forwarding:
    def __init__(self, k):
        object.__setattr__(self, "_fields", {"k": k})

    def __getattr__(self, name):
        return self._fields[name] if name == "k" else object.__getattribute__(self, name)

    def __setattr__(self, name, value):
        self._fields[name] = value


class AttributeDict(dict):
    def __init__(self, **fields):
        super().__init__(**fields)
        self.__dict__ = self


class Dotted(dict):
    __getattr__, __setattr__ = dict.get, dict.__setitem__


class Doubling:
    def __set_name__(self, owner, name):
        self.name = "_" + name

    def __get__(self, box, owner=None):
        return 2 * getattr(box, self.name)

    def __set__(self, box, value):
        setattr(box, self.name, value)


class Described:
    k = Doubling()

    def __init__(self, k):
        self.k = k


class Abstract(abc.ABC):
    @abc.abstractmethod
    def get(self): ...


class Concrete(Box, Abstract):
    def get(self):
        return super().get() + 1


Abstract.register(Settings)


class Wrapper(Box, typing.Generic[typing.TypeVar("T")]):
    pass


@typing.runtime_checkable
class HasGet(typing.Protocol):
    def get(self): ...


class Implements(Box, HasGet):
    pass


class Registering(type):
    def __init__(cls, *args):
        cls.factor = 3


class WithMetaclass(Box, metaclass=Registering):
    pass


class Arithmetic(Box):
    def __radd__(self, other):
        return other + self.k

    def __call__(self):
        return self.k

    def __iter__(self):
        yield self.k

    def __getitem__(self, i):
        return self.k + i

    def __enter__(self):
        return self.k

    def __exit__(self, *error):
        pass


class Mode(enum.Enum):
    SUM, MEAN = 1, 2

    def factor(self):
        return self.value * 2


class Batch(collections.abc.Mapping):
    def __init__(self, fields):
        self.fields = fields

    def __getitem__(self, key):
        return self.fields[key]

    def __iter__(self):
        return iter(self.fields)

    def __len__(self):
        return len(self.fields)


class Stop(Exception):
    pass


def by_match(box):
    match box:
        case Box(k=k) | Settings(k):
            return k


def by_with(box):
    with box as k:
        return k


@contextlib.contextmanager
def doubled(box):
    box.k *= 2
    try:
        yield
    finally:
        box.k /= 2


def by_context_manager(box):
    with doubled(box):
        return box.k


def by_exception(box):
    try:
        raise Stop(box.k)
    except Stop as stop:
        return stop.args[0]


def by_local_class(box):
    class Local:
        k = box.k + math.pi

    return Local().k


def by_import(box):
    from math import sqrt

    return sqrt(box.k)


def by_recursion(box, n=3):
    return box.k + by_recursion(box, n - 1) if n else 0


def quietly(box):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return box.k


def logged(f):
    @functools.wraps(f)
    def wrapper(*args):
        return f(*args)

    return wrapper


@functools.singledispatch
def dispatched(box):
    return 0.0


dispatched.register(Box, lambda box: box.k)


@functools.cache
def mask(n):
    return np.arange(n) % 2 == 0


READS = {
    "attribute": (lambda box: box.k,),
    "method": (lambda box: box.get(),),
    "unbound method": (Box.get,),
    "match": (by_match,),
    "match by position": (by_match, Settings),
    "attrgetter": (operator.attrgetter("k"),),
    "methodcaller": (operator.methodcaller("get"),),
    "computed name": (lambda box: getattr(box, "K".lower()),),
    "vars": (lambda box: vars(box)["k"],),
    "__dict__": (lambda box: sum(box.__dict__.values()),),
    "dir": (lambda box: sum(getattr(box, name) for name in dir(box) if len(name) == 1),),
    "eval": (lambda box: eval("box.k * math.e"),),
    "locals": (lambda box: locals()["box"].k,),
    "copy": (lambda box: copy.copy(box).k,),
    "deepcopy": (lambda box: copy.deepcopy(box).k,),
    "weakref": (lambda box: weakref.ref(box)().k,),
    "proxy": (lambda box: weakref.proxy(box).k,),
    "Namespace": (lambda box: box.k, Namespace),
    "SimpleNamespace": (lambda box: box.k, types.SimpleNamespace),
    "property": (lambda box: box.double, Settings),
    "asdict": (lambda box: dataclasses.asdict(box)["k"], Settings),
    "astuple": (lambda box: dataclasses.astuple(box)[0], Settings),
    "replace": (lambda box: dataclasses.replace(box, sizes=[]).k, Settings),
    "equality": (lambda box: 1.0 + (box == Settings(3.0)), Settings),
    "slots": (lambda box: box.k, Slots),
    "__getattr__": (lambda box: box.k, Forwarding),
    "dict as __dict__": (lambda box: box.k + box["k"], AttributeDict),
    "dotted dict": (lambda box: box.k, Dotted),
    "descriptor": (lambda box: box.k, Described),
    "super": (lambda box: box.get() * isinstance(box, Abstract), Concrete),
    "virtual subclass": (lambda box: box.k * isinstance(box, Abstract), Settings),
    "Generic": (lambda box: box.k, Wrapper),
    "Protocol": (lambda box: box.get() * isinstance(box, HasGet), Implements),
    "metaclass": (lambda box: box.k * box.factor, WithMetaclass),
    "type": (lambda box: box.k * (type(box) is Box) * (box.__class__.__name__ == "Box"),),
    "library type": (lambda box: box.k * (type(box) is dezero.Layer), lambda k: _layer(k)),
    "operator": (lambda box: 1 + box, Arithmetic),
    "call": (lambda box: box() * callable(box), Arithmetic),
    "iteration": (lambda box: max(box), Arithmetic),
    "subscript": (lambda box: box[1], Arithmetic),
    "with": (by_with, Arithmetic),
    "context manager": (by_context_manager,),
    "exception": (by_exception,),
    "local class": (by_local_class,),
    "local import": (by_import,),
    "recursion": (by_recursion,),
    "filters": (quietly,),
    "decorator": (logged(lambda box: box.k),),
    "partial": (functools.partial(lambda scale, box: scale * box.k, 2),),
    "singledispatch": (dispatched,),
    "map": (lambda box: sum(map(Box.get, [box, box])),),
    "sort key": (lambda box: sorted([Box(k=3.5), box], key=Box.get)[0].k,),
    "reduce": (lambda box: functools.reduce(operator.mul, itertools.repeat(box.k, 2)),),
    "generator": (lambda box: sum(b.k for b in [box]),),
    "bisect": (lambda box: bisect.bisect([2.5, 3.5], box.k),),
    "heapq": (lambda box: heapq.nsmallest(1, [box.k, 3.0])[0],),
    "math": (lambda box: math.cos(box.k) + math.floor(box.k) + abs(-box.k) + round(box.k, 1),),
    "new NamedTuple": (lambda box: Point(box.k)._replace(b=1.0).total(),),
    "new dataclass": (lambda box: Frozen(box.k).k,),
}
PINNED_READS = {  # They need the number itself, so they are traced for each value.
    "format": (lambda box: float("{0.k}".format(box)),),  # noqa: UP030, UP032
    "json": (lambda box: json.loads(json.dumps(vars(box)))["k"],),
    "pickle": (lambda box: pickle.loads(pickle.dumps(box)).k,),
    "repr": (lambda box: len(repr(box)) + float(re.findall(r"\d\.\d", repr(box))[0]), Settings),
    "Template": (lambda box: float(string.Template("$k").substitute(vars(box))),),
    "Fraction": (lambda box: float(fractions.Fraction(box.k) / 3),),
    "Decimal": (lambda box: float(decimal.Decimal(box.k) / 4),),
    "statistics": (lambda box: statistics.mean([box.k, 1.0]),),
    "hash": (lambda box: hash(Frozen(box.k)) % 7,),
    "dict key": (lambda box: {2.0: 5}.get(box.k, 1),),
    "interp": (lambda box: np.interp(box.k, [0, 9], [0, 1]),),
    "cached on a number": (lambda box: mask(int(box.k)).sum(),),
}
ITEM_READS = {
    "item": (lambda table: table["k"],),
    "get": (lambda table: table.get("k") + table.get("missing", 1),),
    "itemgetter": (operator.itemgetter("k"),),
    "unpacking": (lambda table: (lambda k, j: k + j)(**table),),
    "largest": (lambda table: table[max(table, key=table.get)],),
    "OrderedDict": (lambda table: table["k"], collections.OrderedDict),
    "defaultdict": (lambda table: table["k"], functools.partial(collections.defaultdict, float)),
    "Counter": (lambda table: table.most_common(1)[0][1] + table["absent"], collections.Counter),
    "UserDict": (lambda table: table["k"], collections.UserDict),
    "ChainMap": (lambda table: table["k"], collections.ChainMap),
    "mappingproxy": (lambda table: types.MappingProxyType(table)["k"],),
}
PURE = {
    "index tricks": lambda x: x[np.s_[1:]] + np.r_[1, 2] + np.mgrid[:2],
    "constants": lambda x: x[np.newaxis] * np.pi + np.finfo(x.dtype).eps + sys.float_info.epsilon,
    "seeded generator": lambda x: x * np.random.default_rng(0).random(3),
    "cached mask": lambda x: x[mask(3)],
    "enum": lambda x: x * Mode["MEAN"].factor() * len(Mode) * (Mode(1) is Mode.SUM),
    "isscalar": lambda x: x * np.isscalar(x.sum()) * isinstance(x.sum(), np.floating),
    "bincount": lambda x: np.bincount((x > 1).astype(int), x, minlength=4),
    "importlib": lambda x: x * importlib.import_module("math").pi,
    "sys.modules": lambda x: x * sys.modules[__name__].Mode.MEAN.value,
    "platform": lambda x: x * (sys.platform != "") * (sys.version_info >= (3,)) * len(os.sep),
    "path arithmetic": lambda x: (
        x * len(os.path.join("a", "b") + (pathlib.PurePath("a") / "b").name)
    ),
    "regex": lambda x: x * len(re.sub("a+", "", "banana")),
    "polynomial": lambda x: x * np.polynomial.Polynomial([1, 2])(3.0) * np.poly1d([1, 2])(1.0),
    "returns a NamedTuple": lambda x: Point(x * 2, {"sum": [x.sum()]}),
    "returns a dataclass": lambda x: Frozen(x * 2),
    "returns an OrderedDict": lambda x: collections.OrderedDict(y=x * 2),
    "new layer": lambda x: L.Dropout(0.5)(x).data,
    "cast": lambda x: typing.cast(np.ndarray, x) * 2,
    "assert": lambda x: x if x.shape == (3,) and x.dtype == float and len(x) else None,
}
WRITES = {
    "item": (lambda d, x: d.update(last=x.sum()), dict),
    "total": (lambda d, x: d.__setitem__("n", d["n"] + 1), lambda: collections.defaultdict(int)),
    "Counter": (lambda counts, x: counts.update("aab"), collections.Counter),
    "append": (lambda log, x: log.append(x.sum()), list),
    "nested append": (lambda d, x: d.setdefault("loss", []).append(x.max()), dict),
    "window": (lambda last, x: (last.append(x.sum()), last.pop(0)), lambda: [np.float64(0)] * 3),
    "reverse": (lambda items, x: items.reverse(), lambda: ["a", "b"]),
    "rotate keys": (
        lambda d, x: d.move_to_end(next(iter(d))),
        lambda: collections.OrderedDict(a=1, b=2),
    ),
    "set": (lambda seen, x: seen.add("x"), set),
    "setattr": (lambda box, x: setattr(box, "k", box.k + x.sum()), lambda: Settings(np.float64(0))),
    "slot": (lambda box, x: setattr(box, "k", box.k + 1), lambda: Slots(0)),
    "array": (lambda total, x: np.add(total, x, out=total), lambda: np.zeros(3)),
    "new object": (
        lambda d, x: d.update(at=Frozen(d["at"].k + x)),
        lambda: {"at": Frozen(np.ones(3))},
    ),
    "reinsert a key": (
        lambda d, x: d.__setitem__(k := next(iter(d)), d.pop(k)),
        lambda: {"a": 1, "b": 2},
    ),
    "print": (lambda file, x: print("sum", x.sum(), [1, x[0]], file=file), io.StringIO),
    "write": (lambda file, x: file.write("."), io.StringIO),
    "json.dump": (lambda file, x: json.dump({"a": 1}, file), io.StringIO),
    "new csv writer": (lambda file, x: csv.writer(file).writerow([1, 2]), io.StringIO),
    "new DictWriter": (lambda file, x: csv.DictWriter(file, ["a"]).writerow({"a": 1}), io.StringIO),
}
REFUSED_WRITES = {
    "deque": (lambda last, x: last.append(x.sum()), lambda: collections.deque(maxlen=2)),
    "bytearray": (lambda data, x: data.append(1), bytearray),
    "growing set": (lambda seen, x: seen.add(len(seen)), set),
    "heap": (lambda heap, x: heapq.heappush(heap, -len(heap)), list),
    "insort": (lambda items, x: bisect.insort(items, 1), list),
    "list.append": (lambda items, x: list.append(items, 1), list),
    "pop": (lambda items, x: items.pop(), lambda: list(range(20))),
    "pickle.dump": (lambda file, x: pickle.dump(1, file), io.BytesIO),
    "savetxt": (lambda file, x: np.savetxt(file, [1]), io.StringIO),
    "object array": (lambda a, x: a.__setitem__(0, a[0] + "x"), lambda: np.array([""], object)),
}

COMPILED |= {name: reader(*how) for name, how in READS.items()}
COMPILED |= {name: item_reader(*how) for name, how in ITEM_READS.items()}
COMPILED |= {name: pure(f) for name, f in PURE.items()}
COMPILED |= {f"write: {name}": writer(*how) for name, how in WRITES.items()}
REFUSED |= {name: reader(*how) for name, how in PINNED_READS.items()}
REFUSED |= {f"write: {name}": writer(*how) for name, how in REFUSED_WRITES.items()}


def _layer(k):
    layer = dezero.Layer()
    layer.k = k
    return layer


@compiled
def class_attribute():
    class Counted:
        calls = 0

        @classmethod
        def count(cls):
            cls.calls += 1
            return cls.calls

    return lambda x: x * Counted.count(), lambda i: Counted.calls


@compiled
def attribute_that_appears():
    box = Box()
    return lambda x: x * getattr(box, "k", 1.0), lambda i: i == 2 and setattr(box, "k", 5.0)


@compiled
def attribute_of_a_parameter():
    w = Parameter(np.ones(3))
    return lambda x: x * w.data * hasattr(w, "k"), lambda i: i == 2 and setattr(w, "k", 1)


@compiled
def cached_property_that_is_reset():
    class Table:
        k = 1.0

        @functools.cached_property
        def values(self):
            return np.full(3, self.k)

    table = Table()

    def change(i):
        if i == 3:
            table.k = 7.0
            del table.values

    return lambda x: x * table.values, change


@compiled
def cache_that_is_cleared():
    box = Box(k=1.0)
    k = functools.lru_cache(lambda: box.k)
    return lambda x: x * k(), lambda i: (setattr(box, "k", i + 2.0), i == 3 and k.cache_clear())


@compiled
def function_attribute():
    def f(x):
        f.calls += 1
        return x * f.calls

    f.calls = 0
    return f, lambda i: f.calls


@compiled
def mutable_default():
    def f(x, state=[0]):  # noqa: B006
        state[0] += 1
        return x * state[0]

    return f, lambda i: None


@compiled
def code_that_is_reloaded():
    def g(x):
        return x

    def change(i):
        if i == 3:
            g.__code__ = (lambda x: -x).__code__

    return lambda x: g(x), change


@compiled
def class_that_is_swapped():
    box = Box(k=1.0)
    return lambda x: x * box.get(), lambda i: i == 3 and setattr(box, "__class__", Concrete)


@compiled
def shadowed_builtin():
    namespace = {}
    f = eval("lambda x: abs(-x)", namespace)
    return f, lambda i: i == 3 and namespace.update(abs=np.sin)


@compiled
def computed_global():
    namespace = {"k": 1.0}
    return eval("lambda x: x * globals()['k']", namespace), lambda i: namespace.update(k=i + 2.0)


@compiled
def environment():
    os.environ["DEZERO_HABIT"] = "1"

    def change(i):
        os.environ["DEZERO_HABIT"] = str(i // 3)
        return i > 3 and os.environ.pop("DEZERO_HABIT")

    return lambda x: x * float(os.getenv("DEZERO_HABIT", 9)), change


@compiled
def bound_builtin_method():
    table = {"k": 1.0}
    get = table.get
    return lambda x: x * get("k"), lambda i: table.update(k=i + 2.0)


@compiled
def held_weakly():
    box = Box(k=1.0)
    table, weak = weakref.WeakKeyDictionary({box: 2}), weakref.ref(box)
    return lambda x: x * weak().k * table[weak()], lambda i: setattr(box, "k", i + 2.0)


@compiled
def keyed_by_identity():
    boxes = [Box(), Box()]
    table = {boxes[0]: 1.0, boxes[1]: 2.0, id(boxes[0]): 3.0, id(boxes[1]): 5.0}
    return lambda x: x * table[boxes[0]] * table[id(boxes[0])], lambda i: i == 3 and boxes.reverse()


@compiled
def membership():
    names = {"a"}
    return lambda x: x * ("b" in names), lambda i: i == 3 and names.add("b")


@compiled
def long_list():
    values = [1.0] * 100
    return lambda x: x * sum(values), lambda i: i == 3 and values.__setitem__(50, 9.0)


@compiled
def a_cycle():
    box = Box(k=1.0)
    box.parts = [box]
    return lambda x: x * box.parts[0].k, lambda i: setattr(box, "k", i + 2.0)


@compiled
def enum_setting():
    box = Box(mode=Mode.SUM)
    return lambda x: x * box.mode.factor(), lambda i: i == 3 and setattr(box, "mode", Mode.MEAN)


@compiled
def integer_that_turns_into_a_float():
    box = Box(k=0)
    return lambda x: x.astype(int) * 10 ** (3 - box.k), lambda i: setattr(box, "k", i + 1)


@refused
def layout_that_changes():
    box = Box(a=np.zeros((2, 3)))

    def f(x):
        before = box.a.ravel()
        box.a += 1
        return before.sum()

    return f, lambda i: i == 3 and setattr(box, "a", np.zeros((3, 2)).T)


@compiled
def own_config():
    dezero.Config.habit = 1.0
    return lambda x: x * dezero.Config.habit, lambda i: setattr(dezero.Config, "habit", i // 3)


@compiled
def registered_tree():
    class Pair:
        def __init__(self, a):
            self.a = a

    dezero.register_tree(Pair, lambda pair: ([pair.a], None), lambda _, leaves: Pair(*leaves))
    return lambda x: dezero.grad(lambda pair: np.sum(pair.a**2))(Pair(x)).a, lambda i: None


@compiled
def kept_csv_writer():
    file = io.StringIO()
    rows = csv.writer(file)
    return lambda x: (rows.writerow([1, x.sum()]), x)[1], lambda i: file.getvalue()


@compiled
def logger():
    file, log = io.StringIO(), logging.Logger("habit")
    log.addHandler(logging.StreamHandler(file))

    def f(x):
        if log.isEnabledFor(logging.INFO):
            log.info("sum %.1f", x.sum())

    return f, lambda i: (i == 3 and log.setLevel(logging.ERROR), file.getvalue())


@compiled
def try_around_a_factorisation():
    box = Box(A=np.eye(3))

    def f(x):
        try:
            np.linalg.cholesky(box.A)
        except np.linalg.LinAlgError:
            return -x
        return x

    return f, lambda i: setattr(box, "A", np.eye(3) * (2.5 - i))


@compiled
def forward_hook():
    layer, seen = L.Linear(2), {}

    def change(i):
        if i == 2:
            layer.register_forward_hook(lambda layer, inputs, y: seen.update(y=y.data))
        return dict(seen)

    return lambda x: layer(x[None]).data, change


@compiled
def buffer():
    layer = dezero.Layer()
    layer.total = dezero.Buffer(np.zeros(3))

    def f(x):
        layer.total += x
        return F.sum(layer.total).data

    return f, lambda i: layer.state_dict()


@compiled
def subclass_of_variable():
    class Scaled(Variable):
        k = 2.0

        def scaled(self):
            return self.data * self.k

    v = Scaled(np.ones(3))
    return lambda x: x * v.scaled(), lambda i: i == 3 and setattr(v, "k", 5.0)


@compiled
def spline():
    curve = pytest.importorskip("scipy.interpolate").CubicSpline([0.0, 1, 2], [0.0, 1, 4])

    def change(i):
        curve.c *= 1 + (i == 3)

    return lambda x: x * curve(1.5), change


@compiled
def sparse_matrix():
    S = pytest.importorskip("scipy.sparse").eye(3, format="csr")
    return lambda x: x * (S @ np.ones(3)), lambda i: i == 3 and S.data.fill(4)


@compiled
def special_function():
    special = pytest.importorskip("scipy.special")
    return lambda x: special.expit(x) * special.comb(4, 2), lambda i: None


@compiled
def einops():
    rearrange = pytest.importorskip("einops").rearrange
    return lambda x: rearrange(x[None] * x[:, None], "a b -> (b a)"), lambda i: None


@compiled
def division_by_a_counter_that_passes_zero():
    box = Box(k=3)

    def f(x):
        box.k -= 1
        try:
            return x / 2 * (1 / box.k)
        except ZeroDivisionError:
            return x

    return f, lambda i: None


@refused
def cache_that_raises_at_first():
    table = {}
    look_up = functools.cache(table.__getitem__)

    def f(x):
        try:
            return x * look_up("k")
        except KeyError:
            return x

    return f, lambda i: i == 3 and table.update(k=2)


@refused
def file_through_dezero_numpy():
    np.save("k.npy", 1)
    return lambda x: x * dnp.load("k.npy"), lambda i: np.save("k.npy", i)


@compiled
def constants_beside_an_array_that_is_written():
    def f(x):
        y = dnp.zeros(3)
        for i, t in enumerate(dnp.linspace(0, 1, 3)):
            y[i] = x[i] * math.exp(t)
        return y

    return f, lambda i: None


def counter_of(make, use):
    """The habit of using something that gives another value each time."""

    def habit():
        source = make()
        return lambda x: x * use(source), lambda i: None

    return habit


def _stream():
    yield from range(99)


def _filled_queue(kind):
    items = kind()
    for i in range(20):
        items.put(i)
    return items


def _seed_and_draw(_):
    dezero.seed(0)
    return F.dropout(np.ones(3)).data


SOURCES = {
    "generator object": (_stream, next),
    "cycle": (lambda: itertools.cycle([1, 2, 3]).__next__, operator.call),
    "Queue": (lambda: _filled_queue(queue.Queue), lambda items: items.get()),
    "SimpleQueue": (lambda: _filled_queue(queue.SimpleQueue), lambda items: items.get()),
    "lines": (lambda: io.StringIO("1\n2\n" * 9), lambda file: float(file.readline())),
    "Random": (lambda: random.Random(0), lambda source: source.gauss(0, 1)),
    "RandomState": (lambda: np.random.RandomState(0), lambda source: source.rand()),
    "bound draw": (lambda: np.random.default_rng(0).random, operator.call),
    "partial draw": (lambda: functools.partial(np.random.normal, 0), operator.call),
    "array_module": (lambda: Variable(np.ones(1)), lambda v: v.array_module.random.rand()),
    "rvs": (lambda: pytest.importorskip("scipy.stats").norm, lambda norm: norm.rvs()),
    "frozen rvs": (lambda: pytest.importorskip("scipy.stats").norm(1), lambda norm: norm.rvs()),
    "sparse.random": (
        lambda: pytest.importorskip("scipy.sparse"),
        lambda sparse: sparse.random(2, 2, 1.0).sum(),
    ),
    "dezero.numpy": (lambda: importlib.import_module("dezero.numpy"), lambda xp: xp.random.rand()),
    "new weights": (tuple, lambda _: L.Linear(3, in_size=1).W.data[0]),
    "seed": (tuple, _seed_and_draw),
    "transform": (
        lambda: dezero.transforms.RandomHorizontalFlip(),
        lambda flip: flip(np.arange(3.0).reshape(1, 1, 3)).ravel(),
    ),
    "loader": (
        lambda: dezero.DataLoader([(np.full(3, i), 0) for i in range(20)], 1),
        lambda loader: next(loader)[0][0],
    ),
}
REFUSED |= {name: counter_of(*how) for name, how in SOURCES.items()}


def ever_new(read):
    """The habit of keeping a value that never repeats. `change` counts the different ones."""

    def habit():
        last, seen = [None], set()

        def f(x):
            last[0] = read()

        def change(i):
            seen.add(last[0])
            return len(seen)

        return f, change

    return habit


def _later(read):
    """`read()`, as soon as it has moved on."""
    first = read()
    while (now := read()) == first:
        pass
    return now


REFUSED |= {
    "now": ever_new(lambda: _later(datetime.datetime.now)),
    "uuid": ever_new(lambda: uuid.uuid4().hex),
    "urandom": ever_new(lambda: os.urandom(8)),
    "clock": ever_new(lambda: _later(time.monotonic_ns)),
    "SystemRandom": ever_new(lambda: random.SystemRandom().random()),
}


@refused
def file_through_pathlib():
    path = pathlib.Path("rate.txt")
    path.write_text("1")
    return lambda x: x * float(path.read_text()), lambda i: path.write_text(str(i))


@compiled
def stop_file():
    pathlib.Path("stop").unlink(missing_ok=True)
    return lambda x: x * os.path.exists("stop"), lambda i: i == 3 and pathlib.Path("stop").touch()


@refused
def saved_weights():
    layer, path = L.Linear(2, in_size=3), pathlib.Path("w.npz")
    return lambda x: layer.save_weights(path), lambda i: (path.exists(), path.unlink(True))


@refused
def context_variable():
    k = contextvars.ContextVar("k", default=1.0)
    return lambda x: x * k.get(), lambda i: k.set(i + 2.0) and None


@compiled
def variables_that_are_written_to():
    v = Variable(np.ones(3))

    def f(x):
        y = v * x
        y[0] = 5
        return y

    return f, lambda i: v.__setitem__(1, i)


@refused
def write_into_a_variable():
    v = Variable(np.ones(3))
    return lambda x: v[1:].__setitem__(0, x[0]), lambda i: v


@compiled
def thread_local():
    local = threading.local()
    local.k = 1.0
    return lambda x: x * local.k, lambda i: setattr(local, "k", i + 2.0)


@compiled
def event():
    stop = threading.Event()
    return lambda x: x * stop.is_set(), lambda i: i == 3 and stop.set()


@refused
def thread_pool():
    inner = dezero.compile(lambda x: x * 2)

    def f(x):
        with ThreadPoolExecutor(2) as workers:
            return sum(workers.map(inner, [x, x]))

    return f, lambda i: None


@refused
def redirected_print():
    file = io.StringIO()

    def f(x):
        with contextlib.redirect_stdout(file):
            print("step")

    return f, lambda i: file.getvalue()


@refused
def view_of_a_dict():
    table = {"k": 1.0}
    values = table.values()
    return lambda x: x * sum(values), lambda i: table.update(k=i + 2.0)


@refused
def masked_array():
    data = np.ma.masked_less([1.0, 2, 3], 0)
    return lambda x: x * data.sum(), lambda i: i == 3 and data.__setitem__(0, np.ma.masked)


@refused
def data_frame():
    frame = pytest.importorskip("pandas").DataFrame({"k": [1.0]})
    return lambda x: x * frame["k"].sum(), lambda i: frame.__setitem__("k", i + 2.0)


@refused
def function_held_by_numpy():
    box = Box(k=1.0)
    scale = np.frompyfunc(lambda n: n * box.k, 1, 1)
    return lambda x: x * scale(2.0), lambda i: setattr(box, "k", i + 2.0)


@refused
def vectorized_function():
    box = Box(k=1.0)
    scale = np.vectorize(lambda n: n * box.k)
    return lambda x: x * scale(2.0), lambda i: setattr(box, "k", i + 2.0)


@refused
def floating_point_error():
    box = Box(k=np.ones(3))

    def f(x):
        with contextlib.suppress(FloatingPointError), np.errstate(divide="raise"):
            return x / box.k
        return x

    return f, lambda i: i == 3 and box.k.fill(0)


@compiled
def attribute_on_a_library_class():
    L.Dropout.habit = 1.0
    layer = L.Dropout()
    return lambda x: x * layer.habit * L.Dropout.habit, lambda i: setattr(
        L.Dropout, "habit", i // 3
    )


@refused
def float_with_a_field():
    class Rate(float):
        pass

    rate = Rate(1)
    rate.k = 1.0
    return lambda x: x * rate.k, lambda i: setattr(rate, "k", i + 2.0)


@compiled
def enum_with_a_list():
    class Rates(enum.Enum):
        FAST = [1.0]

    return lambda x: x * Rates.FAST.value[0], lambda i: Rates.FAST.value.__setitem__(0, i // 3)


@refused
def print_options():
    return lambda x: x * np.get_printoptions()["precision"], lambda i: np.set_printoptions(
        i // 3 + 7
    )
