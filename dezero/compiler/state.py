"""The private copy of a program's state, on which a function is traced.

The function never touches the program's own objects. It gets copies, in which Tracers stand for
arrays, and each part of a copy is made at the moment when the function first reads it. That read
also writes a guard. Afterwards, the differences between copies and originals are its effects.
"""

import contextvars
import enum
import functools
import gc
import threading
import weakref
from collections.abc import Callable, Container
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import numpy as np

from dezero import cuda, trees
from dezero.compiler import classes, objects, standins, trust
from dezero.compiler.guards import Guards, Place
from dezero.compiler.holders import Holder, Memory, attributes_of
from dezero.compiler.namespaces import Namespace
from dezero.compiler.standins import Sealed
from dezero.core.node import Node
from dezero.dtypes import is_supported
from dezero.ir import Trace, Value
from dezero.ir.device import traced_cupy
from dezero.ir.errors import Unfollowed
from dezero.ir.numbers import Number, is_number
from dezero.ir.tracer import active
from dezero.layers import layer

MAX_VALUES = 200_000
"""A function that reads more values than this is refused: each costs a test at every call."""

_OFTEN_REPLACED = ("forward", "update_one")  # Methods of the library's classes that programs patch.


class Transparent:
    """The base of compiled functions and layers. A trace takes the `__wrapped__` of one."""

    __slots__ = ()


class State:
    """The copies for one trace.

    Args:
        make: Called as `make(function, ...)` in place of what makes or draws arrays.

    Attributes:
        names: By the id of each copy, the name of its original in generated code.
        holders: The places in the copies where the function may store something.
        loaders: By the id of a copy, what reads one of its attributes from the original.
        shared_classes: The classes that the trace uses as they are.
        nodes: The copies of Nodes.
        arguments: The inputs of the program that lie in the arguments of the call.
        calls: The calls that are put off, such as `print`: an expression, arguments and keywords.
    """

    def __init__(self, trace: Trace, memory: Memory, make: Any = None) -> None:
        self.trace, self.memory, self.make, self.guards = trace, memory, make, Guards()
        self.constant = self.guards.source.constant
        self.outer_context = contextvars.copy_context()
        self.names: dict[int, str] = {}
        self.holders: list[Holder] = []
        self.loaders: dict[int, Callable[[str], Any]] = {}
        self.namespaces: dict[int, Namespace] = {}
        self.subclasses: dict[type, type] = {}
        self.shared_classes: set[type] = set()
        self.nodes: list[Node] = []
        self.arguments: set[Value] = set()
        self.calls: list[tuple[str, tuple[Any, ...], dict[str, Any]]] = []
        self._copies: dict[int, Any] = {}
        self._originals: dict[int, Any] = {}
        self._alive: list[Any] = []
        self._count = 0

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call `function`, which works on copies. No mode that it sets outlives the call."""
        context = contextvars.copy_context()
        context.run(active.set, self.trace)
        try:
            result = context.run(function, *args)
        except Exception as error:
            if self.trace.failure in (None, error):
                raise
        if self.trace.failure is not None:  # even if the function caught it, or NumPy did
            raise self.trace.failure
        return result

    def close(self) -> None:
        """Let go of the originals, which the cycles among the copies would keep in memory."""
        self.trace.open = False
        # The copy of a class leads to the whole model, so no cache may hold one.
        layer._without_params.difference_update(
            [x for x in self._alive if issubclass(type(x), type)]
        )
        trust.is_native.cache_clear()
        trees.forget_classes()
        tables: Any = self.holders, self.loaders, self._copies, self._originals, self._alive
        for table in (*tables, self.calls):
            table.clear()

    def original(self, x: Any, or_itself: bool = False) -> Any:
        """The object of which `x` is the copy. The trace then holds for that object only."""
        if id(x) in self._originals and type(x) is not Number:
            self.guards.same(self.names[id(x)], self._originals[id(x)])
            return self._originals[id(x)]
        if not (or_itself or isinstance(x, trust.VALUES) or trust.is_constant(x)):
            self.trace.fail(f"it passes a new {type(x).__name__} to a cache", Unfollowed)
        return x

    def note(self, x: Any, name: str, copy: Any) -> Any:
        """Record that `copy` stands for `x`, which generated code calls `name`."""
        self._copies[id(x)] = copy
        return self.stands_for(x, name, copy)

    def stands_for(self, x: Any, name: str, copy: Any) -> Any:
        """The same for a copy that `read` is not to give in place of `x`."""
        self._originals[id(copy)], self.names[id(copy)] = x, name
        self._alive.append(copy)  # or another object might get its id
        return copy

    def numbers(self) -> list[Number]:
        """The Numbers that have a name in generated code."""
        return [x for x in self._copies.values() if type(x) is Number]

    def read_fixed(self, x: Any, *path: str) -> Any:
        """What stands for an object that is the same in every call."""
        return self.read(x, Place(self.constant(x), (id(x), *path)))

    def read(self, x: Any, place: Place) -> Any:
        """Guard `x`, and return what stands for it."""
        self._count += 1
        if self._count > MAX_VALUES:
            self.trace.fail(
                f"the function can reach more than {MAX_VALUES} values, among them {place}: "
                "pass it only the data that one call needs"
            )
        if not self.trace.open:
            self.trace.fail(f"{place} is read after the compiled function has returned")
        kind, guards = type(x), self.guards
        if is_number(x):
            return self._number(x, place)
        if issubclass(kind, trust.VALUES):
            if kind is str:
                self._has_changed(x, place)
            guards.equal(place.code, x)
            if getattr(x, "__dict__", None):  # as the member of an Enum has
                guards.same(place.code, x)
                self.guard_attributes(x)
            return x
        if issubclass(kind, Transparent) and hasattr(x, "__wrapped__"):
            guards.same(place.code, x)
            return self.read(x.__wrapped__, place.at(self.constant(x.__wrapped__)))
        if id(x) in self._copies:
            copy = self._copies[id(x)]
            if place.code != self.names[id(copy)]:
                guards.require(f"{place.code} is {self.names[id(copy)]}")
            return copy
        if (kind in (np.ndarray, np.memmap) or cuda.is_cupy(x)) and is_supported(x.dtype):
            return self._array(x, place)
        if issubclass(kind, ModuleType) or x is traced_cupy:
            return self.note(x, guards.same(place.code, x), Namespace.module(self, x))
        if kind in (MethodType, BuiltinFunctionType, MethodWrapperType) and _is_bound(x):
            return self._method(x, place.at(guards.of_type(place.code, x)))
        if callable(x) and (special := standins.special_function(self, x, place)) is not None:
            return self.note(x, guards.same(place.code, x), special)
        if trust.is_constant(x):
            for member in x if issubclass(kind, enum.EnumType) else ():
                self.guard_attributes(member)
            if issubclass(kind, type):
                self.shared_classes.update(x.__mro__)
            return self.note(x, guards.same(place.code, x), x)
        if issubclass(kind, type):
            guards.same(place.code, x)
            return self._sealed(x, place) if (copy := classes.copy_class(self, x)) is None else copy
        if kind is FunctionType and not trust.is_unrepeatable(x):
            return self._function(x, place.at(guards.same(place.code, x)))
        if (copy := self._wrapper(x, place)) is not None:
            return copy
        if kind is threading.local:  # The guards find the attributes of the thread that calls.
            copy = self.note(x, guards.same(place.code, x), kind())
            own = guards.let(f"{self.names[id(copy)]}.__dict__")
            objects.copy_items(self, x.__dict__, copy.__dict__, place.at(own))
            return copy
        if issubclass(kind, standins.OUTLETS):
            name = guards.of_type(place.code, x)
            return self.note(x, name, standins.Outlet(self, x, place.at(name)))
        if kind is list and place.path in self.memory.logs:
            name = guards.distinct(guards.of_type(place.code, x), list)
            return self.note(x, name, standins.Log(self, x, name))
        copy = objects.copy_object(self, x, place)
        return self._sealed(x, place) if copy is None else copy

    def guard_attributes(self, x: Any, names: Container[str] | None = None) -> None:
        """The trace uses `x` itself, so it holds only while the data in `x` stays as it is."""
        place = Place(self.constant(vars(x)), (id(x),), needs_values=True)
        for key, value in list(vars(x).items()):
            is_fixed = key in ("_name_", "_sort_order_") or key.startswith("__")
            is_fixed = is_fixed or (key == "_value_" and isinstance(value, trust.VALUES))
            is_data = not (callable(value) or hasattr(type(value), "__get__"))
            if is_data and not is_fixed and (names is None or key in names):
                self.read(value, place.at(f"{place.code}[{key!r}]", key))
            elif key in _OFTEN_REPLACED and issubclass(type(x), type):
                self.guards.same(f"{place.code}[{key!r}]", value)

    def _sealed(self, x: Any, place: Place) -> Any:
        if self.make and callable(x) and trust.is_unrepeatable(getattr(x, "__self__", None) or x):
            return functools.partial(self.make, x)
        unrepeatable = trust.is_unrepeatable(getattr(x, "__self__", None))
        sealed = Sealed(self, x, place.describe(x), unrepeatable)
        return self.note(x, self.guards.of_type(place.code, x), sealed)

    def _has_changed(self, x: Any, place: Place) -> bool:
        """Whether an earlier trace found another value here."""
        values = self.memory.values
        last, values[place.path] = values.get(place.path, x), x
        if last is x or last == x:
            return False
        if not place.numbers_change:
            self.memory.last_change = f"{place}, lately {x!r},"
        return True

    def _number(self, x: Any, place: Place) -> Any:
        memory, path = self.memory, place.path
        if self._has_changed(x, place) or place.numbers_change:
            memory.changing.add(path)
        if path not in memory.changing or place.needs_values:
            self.guards.equal(place.code, x)
            return x
        number = Number(self.trace, x)
        return self.note(number, self.guards.of_type(place.code, x), number)

    def _array(self, x: Any, place: Place) -> Any:
        name = self.guards.array(place.code, x)
        if place.needs_values:
            self.guards.contents(name, x)
            copy = x.copy(order="K")
            self.holders.append(Holder(lambda: {copy.tobytes(): None}, None, place))
            return self.note(x, name, copy)
        tracer = self.trace.input(x.shape, x.dtype, cuda.is_cupy(x))
        tracer.dense = x.flags.c_contiguous
        if place.is_argument:
            self.arguments.add(tracer.value)
            if place.path[-1] != "data":  # the function may ask whether two are the same
                self.guards.distinct(name, (x.shape, x.dtype))
        return self.note(x, name, tracer)

    def _method(self, x: Any, place: Place) -> Any:
        owner = self.read(x.__self__, place.at(f"{place.code}.__self__"))
        if type(x) is MethodType and not issubclass(type(owner), Sealed):
            function = self.read(x.__func__, place.at(f"{place.code}.__func__", 0))
            return self.note(x, place.code, MethodType(function, owner))
        self.guards.equal(f"{place.code}.__name__", x.__name__)
        if type(owner) is Sealed or (type(owner) is standins.Log and x.__name__ != "append"):
            return self._sealed(x, place)
        return getattr(owner, x.__name__)

    def _function(self, f: FunctionType, place: Place) -> Any:
        if f.__code__ in self.memory.opaque:
            return self._sealed(f, place)
        name, namespace = place.code, f.__globals__
        if not trust.is_pure(f):
            self.guards.same(f"{name}.__code__", f.__code__)
            namespace = Namespace.of(self, namespace).globals
        cells = f.__closure__ or ()
        new = [cell for cell in cells if id(cell) not in self._copies]
        for cell in new:
            self.note(cell, self.constant(cell), CellType())
        closure = tuple([self._copies[id(cell)] for cell in cells])
        copy = self.note(f, name, FunctionType(f.__code__, namespace, f.__name__, None, closure))
        copy.__qualname__, copy.__module__, copy.__doc__ = f.__qualname__, f.__module__, f.__doc__
        for variable, cell, copied in zip(f.__code__.co_freevars, cells, closure, strict=True):
            if any(cell is other for other in new):
                self._fill(copied, cell, place.at(self.constant(cell), variable))
        for key in ("__defaults__", "__kwdefaults__"):
            if getattr(f, key):
                setattr(copy, key, self.read(getattr(f, key), place.at(f"{name}.{key}", key)))
        own = place.at(self.constant(vars(f)))
        if not trust.is_pure(f) or vars(f).keys() - {"__wrapped__"}:
            objects.copy_items(self, vars(f), vars(copy), own)
        return copy

    def _fill(self, copy: CellType, cell: CellType, place: Place) -> None:
        code = f"{place.code}.cell_contents"
        for x in attributes_of(cell, ["cell_contents"]).values():
            copy.cell_contents = self.read(x, place.at(code))
        contents = functools.partial(attributes_of, copy, ["cell_contents"])
        self.holders.append(Holder(contents, lambda key, x: f"{code} = {x}", place, CellType))

    def _wrapper(self, x: Any, place: Place) -> Any:
        """The copy of a native object that only holds other objects; None for anything else."""
        kind, target = type(x), f"{self.constant(gc.get_referents)}({{}})[0]"
        parts = {
            property: ("fget", "fset", "fdel"),
            staticmethod: ("__func__",),
            classmethod: ("__func__",),
            functools.cached_property: ("func",),
            functools.partial: ("func", "args", "keywords"),
        }.get(kind, ())
        if not parts and kind not in (weakref.ref, MappingProxyType):
            return None
        name = self.guards.of_type(place.code, x)
        held = [
            self.read(getattr(x, key), place.at(f"{name}.{key}", i)) for i, key in enumerate(parts)
        ]
        if kind is functools.partial:
            return self.note(x, name, kind(held[0], *held[1], **held[2]))
        if kind is weakref.ref:
            held = [self.read(x(), place.at(f"{name}()"))]
            if held[0] is None:
                return x
        if kind is MappingProxyType:
            held = [self.read(gc.get_referents(x)[0], place.at(target.format(name)))]
        copy = kind(*held)
        if kind is functools.cached_property:
            copy.attrname = x.attrname
        return self.note(x, name, copy)


def _is_bound(x: Any) -> bool:
    return x.__self__ is not None and type(x.__self__) is not ModuleType
