"""Finds the state of a function, so that nobody has to list it.

A Scan walks from the function and its arguments through closures, globals, containers and
attributes. It follows an attribute only if code that it has reached names it, which keeps out what
the training loop stores beside the model. For everything on the way it writes a guard, and it
swaps each array for a Tracer until `restore` is called.
"""

import contextlib
import enum
import functools
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection
from types import (
    EllipsisType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    NoneType,
    SimpleNamespace,
)  # fmt: skip
from typing import Any

import numpy as np

from dezero import cuda
from dezero.compiler.guards import Guards
from dezero.compiler.holders import (
    MISSING,
    AttributeHolder,
    ClassHolder,
    Holder,
    ListHolder,
    Memory,
    Path,
    SetHolder,
    VariableHolder,
    show_path,
)  # fmt: skip
from dezero.compiler.intercept import (
    EARLIER_GRAPH,
    Log,
    Sealed,
    builtin_standin,
    following_numbers,
    has_hidden_state,
)  # fmt: skip
from dezero.compiler.names import file_of, functions_of, names_in
from dezero.compiler.output import Outlet, Output, is_outlet
from dezero.core import trees
from dezero.core.function import _RECORD, Function
from dezero.core.variable import Parameter, Variable
from dezero.layers import Layer
from dezero.optimizers import Optimizer
from dezero.tracing import Trace
from dezero.tracing.errors import describe_line, is_library
from dezero.tracing.numbers import Number, is_number

MAX_VALUES = 200_000
"""A function that can reach more values than this is refused: each costs a test at every call."""

ATOMS = (
    NoneType, EllipsisType, int, float, complex, str, bytes, range, slice, frozenset, enum.Enum,
    np.generic, np.dtype,
)  # fmt: skip
_FEW = 32  # A longer container of atoms is data, and is compared as a whole.
_CONSTRUCTORS = ("__init__", "__new__", "__post_init__")
_UNCALLED = ("__repr__", "__str__", "__getstate__", "__setstate__", "__init_subclass__")


class Unscanned:
    """The base of the compiler's own objects, which hold no state of the function."""


class Scan:
    """One walk.

    Attributes:
        names: By the id of each stand-in and each object found, its name in generated code.
        output: The calls, such as those of `print` and `append`, that the trace has put off.
    """

    def __init__(self, trace: Trace, memory: Memory) -> None:
        self.trace, self.memory, self.guards = trace, memory, Guards()
        self.constant = self.guards.source.constant
        self.holders: list[Holder] = []
        self.names: dict[int, str] = {}
        self.output = Output(trace, self.constant)
        self._found: dict[int, tuple[Any, Any]] = {}  # the object and what stands for it
        self._classes: set[type] = set()
        self._globals: dict[int, Holder] = {}
        self._mentioned = {"__wrapped__"}
        self._waiting: defaultdict[str, list[Callable[[], Any]]] = defaultdict(list)
        self._reflects = False
        self._lines: dict[str, tuple[str, int]] = {}
        self._count = 0

    def restore(self) -> None:
        """Put back everything as it was found."""
        for holder in reversed(self.holders):
            holder.restore()
        # The walk is full of cycles, which would keep old gradients and batches in memory.
        for references in (self.holders, self._found, self._waiting, self._globals):
            references.clear()

    def line_of(self, path: Path) -> str:
        """A line of the user's that names the end of `path`."""
        keys = [key for key in path if key in self._lines] or list(self._lines)[:1]
        return describe_line(*self._lines[keys[-1]]) if keys else ""

    def visit(self, x: Any, place: str, path: Path, lift: bool = False) -> Any:
        """Guard `x`, which the expression `place` gives, and return what is to stand for it.

        With `lift`, numbers in it are expected to change.
        """
        self._count += 1
        if self._count > MAX_VALUES:
            self.trace.fail(
                f"the function can reach more than {MAX_VALUES} values, among them "
                f"{show_path(path)}: pass it only the data that one call needs"
            )
        if is_number(x):
            return self._number(x, place, path, lift)
        if isinstance(x, ATOMS):
            self.guards.equal(place, x)
            self._mention([x] if isinstance(x, str) else [])
            return x
        if id(x) in self._found:
            self.guards.require(f"{place} is {self.names[id(x)]}")
            return self._found[id(x)][1]
        if isinstance(x, tuple):
            return self._tuple(x, place, path, lift)
        if _is_array(x):
            tracer = self.trace.input(x.shape, x.dtype, cuda.is_cupy(x))
            tracer.dense = x.flags.c_contiguous
            return self._note(x, self.guards.array(place, x), tracer)
        if is_outlet(x):
            name = self.guards.of_type(place, x)
            return self._note(x, name, Outlet(self.output, x, name))
        if has_hidden_state(x):
            what = f"{show_path(path) or 'an argument'}, a {type(x).__name__}"
            return self._note(x, self.guards.of_type(place, x), Sealed(self.trace, what))
        if isinstance(x, list) and path in self.memory.logs:
            name = self.guards.of_type(place, x)
            calls = self.output.calls
            log = Log(self.trace, lambda item: calls.append((f"{name}.append", (item,), {})))
            return self._note(x, name, log)

        # Plain data may be a new object at each call. All else must be the same object, on whose
        # id an optimizer's state may depend.
        plain = isinstance(x, Variable | SimpleNamespace | set) or _is_tree(x)
        plain = plain and not isinstance(x, Parameter | Layer)
        name = self.guards.distinct(place, x) if plain else self.guards.same(place, x)
        self._note(x, name, x)
        return self._note(x, name, self._enter(x, name, path, lift))

    def _note(self, x: Any, name: str, standin: Any) -> Any:
        self._found[id(x)] = x, standin
        self.names[id(x)] = self.names[id(standin)] = name
        return standin

    def _number(self, x: Any, place: str, path: Path, lift: bool) -> Any:
        memory = self.memory
        if lift or ((last := memory.numbers.get(path, x)) is not x and last != x):
            memory.changing.add(path)
        memory.numbers[path] = x
        if path not in memory.changing:
            self.guards.equal(place, x)
            return x
        number = Number(self.trace, x)
        return self._note(number, self.guards.of_type(place, x), number)

    def _tuple(self, x: tuple[Any, ...], place: str, path: Path, lift: bool) -> Any:
        if _is_data(x):
            self.guards.equal(place, x)
            return x
        name = self.guards.of_type(place, x)
        self.guards.require(f"len({name}) == {len(x)}")
        self._class(type(x))
        items = [self.visit(item, f"{name}[{i}]", (*path, i), lift) for i, item in enumerate(x)]
        same = all(new is old for new, old in zip(items, x, strict=True))
        return x if same else tuple.__new__(type(x), items)

    def _enter(self, x: Any, name: str, path: Path, lift: bool) -> Any:
        """Visit what `x` holds. What cannot be changed to hold stand-ins is rebuilt."""
        if isinstance(x, MethodType):
            owner = self.visit(x.__self__, f"{name}.__self__", path, lift)
            return MethodType(self.visit(x.__func__, f"{name}.__func__", (*path, 0)), owner)
        if isinstance(x, functools.partial):
            parts = x.func, x.args, x.keywords
            f, args, options = self.visit(parts, self.constant(parts), path, lift)
            return functools.partial(f, *args, **options)
        if isinstance(x, weakref.ref):
            self.visit(x(), f"{name}()", path)
        elif isinstance(x, property | staticmethod | classmethod):
            for f in functions_of(x):
                self.visit(f, self.constant(f), path)
        elif isinstance(x, ModuleType):
            if not is_library(file_of(x)):
                self._module(x, path)
        elif isinstance(x, type):
            self._class(x)
            for f in [getattr(x, method, None) for method in _CONSTRUCTORS]:
                if isinstance(f, FunctionType):
                    self._function(f, path)
        elif isinstance(x, set):
            self.guards.equal(name, set(self._hold(SetHolder(x, name, path)).before))
        elif not isinstance(x, Unscanned):
            if isinstance(x, FunctionType):
                self._function(x, path)
            elif isinstance(x, list | dict):
                self._items(x, name, path, lift)
            self._attributes(x, name, path, lift)
        return following_numbers(x)

    def _hold(self, holder: Holder) -> Holder:
        self.holders.append(holder)
        return holder

    def _follow(self, holder: Holder, key: Any, lift: bool = False, place: str = "") -> None:
        """Visit one item of a holder, and leave its stand-in there."""
        x = holder.before[key]
        path = (*holder.path, key if isinstance(key, str | int) else id(key))
        standin = self.visit(x, place or holder.place(key, self.constant), path, lift)
        if standin is not x:
            holder.put(key, standin)
            holder.traced[key] = standin

    def _items(self, x: Any, name: str, path: Path, lift: bool) -> None:
        holder = self._hold((Holder if isinstance(x, dict) else ListHolder)(x, name, path))
        if _is_data(holder.before.values()):
            return self.guards.equal(name, x.copy())
        if isinstance(x, dict):
            self.guards.require(f"tuple({name}) == {self.constant(tuple(x))}")
        else:
            self.guards.require(f"len({name}) == {len(x)}")
        for key in holder.before:
            if isinstance(key, str):
                self._mention([key])
            elif isinstance(key, Variable):
                self.visit(key, self.constant(key), (*path, id(key), 0))
            self._follow(holder, key, lift)

    def _attributes(self, x: Any, name: str, path: Path, lift: bool) -> None:
        self._class(type(x))
        lift = isinstance(x, Optimizer) or (lift and not isinstance(x, Layer | Variable))
        classes = [vars(cls) for cls in type(x).__mro__ if "__slots__" in vars(cls)]
        members = [m for namespace in classes for m in namespace.values()]
        slots = [m.__name__ for m in members if isinstance(m, MemberDescriptorType)]
        holders = []
        if slots and not is_library(file_of(type(x))):
            holders.append(self._hold(AttributeHolder(x, name, path, slots)))
        if isinstance(x, Variable):
            holders.append(self._variable(x, name, path))
        elif isinstance(getattr(x, "__dict__", None), dict) and vars(x) is not x:
            scratch = {*_RECORD, "cache"} if isinstance(x, Function) else {"_last_call"}
            holders.append(self._hold(Holder(vars(x), f"{name}.__dict__", path, None, scratch)))
            if not isinstance(x, FunctionType):
                self.guards.require(f"len({name}.__dict__) == {len(vars(x))}")
        whole = _is_tree(x) and not isinstance(x, Layer)  # transforms read all its fields
        for holder in holders:
            for key, value in holder.before.items():
                if key in holder.scratch or (
                    isinstance(x, Variable) and key in VariableHolder.FIELDS
                ):
                    continue
                if whole or (isinstance(x, Layer) and _has_members(value)):
                    self._follow(holder, key, lift)
                else:
                    self._when_named(key, functools.partial(self._follow, holder, key, lift))

    def _variable(self, x: Variable, name: str, path: Path) -> Holder:
        vars(x).update({key: getattr(x, key) for key in VariableHolder.FIELDS})  # or the defaults
        holder = self._hold(VariableHolder(vars(x), name, path, None, VariableHolder.SCRATCH))
        for key in ("_data", "requires_grad"):
            self._follow(holder, key)
        # Most steps clear the old gradient unread. Then only its presence matters.
        plain = type(grad := x.grad) is Variable and grad.grad is None
        plain = plain and vars(grad).keys() <= {*VariableHolder.FIELDS, *VariableHolder.SCRATCH}
        plain = plain and id(grad) not in self._found and id(grad._data) not in self._found
        if plain:
            self.guards.require(f"{name}._grad is not None")
        with self.guards.unless_unused() if plain else contextlib.nullcontext():
            self._follow(holder, "_grad")
        self.guards.require(f"{name}.creator is {'not ' * (x.creator is not None)}None")
        if x.creator is not None:
            x.creator = holder.traced["creator"] = EARLIER_GRAPH
        return holder

    def _function(self, f: FunctionType, path: Path) -> None:
        names, filename = names_in(f.__code__), f.__code__.co_filename
        for variable, cell in zip(f.__code__.co_freevars, f.__closure__ or (), strict=True):
            if variable != "__class__" and id(cell) not in self._found:
                name = self.constant(self._note(cell, "", cell))
                holder = self._hold(
                    AttributeHolder(cell, name, (*path, variable), ["cell_contents"])
                )
                for key in holder.before:
                    self._follow(holder, key)
        if not is_library(filename):
            self._lines = {k: (filename, n) for k, n in names.lines.items()} | self._lines
            keys = [key for key in ("__defaults__", "__kwdefaults__") if getattr(f, key)]
            for key in keys:
                self._follow(self._hold(AttributeHolder(f, self.constant(f), path, [key])), key)
            for key in f.__globals__ if "globals" in names.globals else names.globals:
                self._global(f.__globals__, key)
            for module in filter(None, map(sys.modules.get, names.imports)):
                self.visit(module, self.constant(module), ())
            if names.reflects and not self._reflects:
                self._reflects = True
                self._mention(list(self._waiting))
        self._mention(names.attributes)

    def _module(self, module: ModuleType, path: Path) -> None:
        for key in list(vars(module)):
            follow = functools.partial(self._global, vars(module), key)
            self._when_named(key, follow, by_reflection=False)

    def _global(self, namespace: dict[str, Any], key: str) -> None:
        if id(namespace) not in self._globals:
            holder = Holder(namespace, self.constant(namespace), (id(namespace),), set())
            self._globals[id(namespace)] = self._hold(holder)
        holder = self._globals[id(namespace)]
        if key in holder.keys or key.startswith(("__", "@")):
            return
        holder.keys.add(key)
        if (x := namespace.get(key, MISSING)) is not MISSING:
            holder.before[key] = holder.traced[key] = x
            self._follow(holder, key)
        elif key == "print":
            namespace[key] = holder.traced[key] = self.output.deferred(print, self.constant(print))
        elif (standin := builtin_standin(self.trace, key)) is not None:
            namespace[key] = holder.traced[key] = standin

    def _class(self, kind: type) -> None:
        """Visit the methods and the class attributes that reached code may use."""
        for cls in [cls for cls in kind.__mro__ if cls not in self._classes]:
            self._classes.add(cls)
            holder = ClassHolder(cls, self.constant(cls), (id(cls), cls.__name__), set(vars(cls)))
            users = not is_library(file_of(cls))
            if users:
                self._hold(holder)
                self.guards.require(f"len({self.constant(vars(cls))}) == {len(vars(cls))}")
            for key, x in holder.before.items():
                special = key.startswith("__") and key.endswith("__")
                if key in (*_CONSTRUCTORS, *_UNCALLED) or (special and not functions_of(x)):
                    continue
                place = f"{self.constant(vars(cls))}[{self.constant(key)}]"
                follow = functools.partial(self._follow, holder, key, place=place)
                action = follow if users else functools.partial(self._skim, x)
                if special or (issubclass(cls, Function) and functions_of(x)):
                    action()  # Python or the engine calls it
                else:
                    self._when_named(key, action)

    def _skim(self, x: Any) -> None:
        """A library's class holds no state, but names the attributes that its instances use."""
        self._mention([x] if isinstance(x, str) else [])
        for f in functions_of(x):
            self._mention(names_in(f.__code__).attributes)

    def _when_named(self, name: str, action: Callable[[], Any], by_reflection: bool = True) -> None:
        if name in self._mentioned or (self._reflects and by_reflection):
            action()
        else:
            self._waiting[name].append(action)

    def _mention(self, names: Collection[str]) -> None:
        for name in names:
            self._mentioned.add(name)
            for action in self._waiting.pop(name, ()):
                action()


def _is_array(x: Any) -> bool:
    return (type(x) in (np.ndarray, np.memmap) or cuda.is_cupy(x)) and x.dtype.kind in "biufc"


def _is_tree(x: Any) -> bool:
    return trees._handlers(x.__class__) is not None


def _is_data(values: Collection[Any]) -> bool:
    return len(values) > _FEW and all(isinstance(x, ATOMS) for x in values)


def _has_members(x: Any) -> bool:
    holder = Layer()
    vars(holder)["x"] = x
    return next(holder.named_members(), None) is not None
