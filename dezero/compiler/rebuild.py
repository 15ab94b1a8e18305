"""Writes the code that builds, from real arrays, the objects that a trace has made."""

import functools
from collections.abc import Callable
from types import CellType, FunctionType, MethodType
from typing import Any
from weakref import ref

import numpy as np

from dezero import cuda
from dezero.compiler import trust
from dezero.compiler.classes import native_base
from dezero.compiler.holders import attributes_of
from dezero.compiler.objects import scratch_of, slots_of
from dezero.compiler.state import State
from dezero.compiler.variables import plain_class
from dezero.core.node import Node
from dezero.core.variable import Variable
from dezero.ir import CompileError, Tracer
from dezero.ir.numbers import Number
from dezero.ir.source import Source
from dezero.layers import Layer


class Builder:
    """Gives expressions for traced values, and adds to `statements` what those need.

    Attributes:
        arrays: The stand-ins whose values the code calls r0, r1 and so on.
        nodes: The Nodes that it makes, with their names. Those of mere copies are left out.
        line: The program's line, for errors.
    """

    def __init__(self, state: State, source: Source) -> None:
        self.state, self.source, self.constant = state, source, source.constant
        self.statements: list[str] = []
        self.arrays: list[Any] = []
        self.nodes: dict[Node, str] = {}
        self.line = ""
        self._made: dict[int, tuple[str, Any]] = {}

    def known(self, x: Any) -> str | None:
        """The expression for the original of `x`, if `x` is a copy."""
        return self.state.names.get(id(x))

    def express(self, x: Any, fresh: Callable[[Any], bool] = lambda x: False) -> str:
        """An expression for `x`. It gives the same object each time, but a copy if `fresh(x)`."""
        if type(x) not in (Tracer, Number) and issubclass(type(x), trust.VALUES):
            return self.constant(x)
        if fresh(x):
            return self._construct(x, fresh)
        if name := self.known(x):
            return name
        if id(x) not in self._made:
            self._made[id(x)] = self._let(self._construct(x, fresh)), x
        return self._made[id(x)][0]

    def _let(self, expression: str) -> str:
        if expression.isidentifier():
            return expression
        self.statements.append(f"{(name := f's{len(self.statements)}')} = {expression}")
        return name

    def _construct(self, x: Any, fresh: Callable[[Any], bool]) -> str:
        kind, constant, express = (
            type(x),
            self.constant,
            functools.partial(self.express, fresh=fresh),
        )
        if kind in (Tracer, Number):
            return self._array(x, fresh(x))
        if kind is np.ndarray or cuda.is_cupy(x):
            return f"{constant(x.copy())}.copy()"
        if issubclass(kind, Variable):
            return self._variable(x, fresh)
        if issubclass(kind, Node):
            return self._node(x)
        if kind in (tuple, list):
            return self.source.nested(kind(map(express, x)), str)
        if kind is dict:
            return f"{{{', '.join(f'{express(k)}: {express(v)}' for k, v in x.items())}}}"
        if trust.is_constant(x):
            return constant(x)
        if kind is FunctionType and not (x.__closure__ and fresh(())):
            namespace = self.known(x.__globals__) or constant(x.__globals__)
            parts = ", ".join(map(self.express, (x.__defaults__, x.__closure__, x.__kwdefaults__)))
            return f"{constant(_function)}({constant(x.__code__)}, {namespace}, {parts})"
        if kind is CellType:
            held = attributes_of(x, ["cell_contents"]).values()
            return f"{constant(kind)}({''.join(map(express, held))})"
        if kind is MethodType:
            return f"{constant(kind)}({self.express(x.__func__)}, {self.express(x.__self__)})"
        if kind is functools.partial:
            parts = f"{self.express(x.func)}, *{express(x.args)}, **{express(x.keywords)}"
            return f"{constant(kind)}({parts})"
        base = native_base(kind)
        if base in (None, type) or not (self.known(kind) or trust.is_pure(kind)):
            raise CompileError(
                f"a compiled function cannot {'return' if fresh(()) else 'store'} a new "
                f"{kind.__name__}, only numbers, arrays, Variables and objects that hold them"
                + self.line
            )
        is_container = hasattr(base, "__iter__")
        items = (
            [*(base.items if issubclass(base, dict) else base.__iter__)(x)] if is_container else []
        )
        own = self._attributes(x) | attributes_of(x, ["default_factory"] * issubclass(base, dict))
        parts = f"{express(items)}, {(self.express if isinstance(x, Layer) else express)(own)}"
        return f"{constant(_instance)}({self.express(kind)}, {constant(base)}, {parts})"

    def _attributes(self, x: Any) -> dict[str, Any]:
        own = attributes_of(x, slots_of(type(x))) | getattr(x, "__dict__", {})
        return {key: value for key, value in own.items() if key not in scratch_of(type(x))}

    def _array(self, x: Any, is_fresh: bool) -> str:
        if type(x) is Tracer and not is_fresh and x.base is not None and self._exists(x.base):
            view: Any = x._view  # a stored view must go on sharing memory with its array
            self.state.trace.relies_on_layout = True
            take_view = functools.partial(view.primitive.run, **view.params)
            return f"{self.constant(take_view)}({self.express(x.parent)})"
        self.arrays.append(x)
        is_scalar = type(x) is Tracer and x.scalar and x.array_module is np
        return f"r{len(self.arrays) - 1}" + "[()]" * is_scalar

    def _exists(self, x: Any) -> bool:
        return id(x) in self._made or bool(self.known(x))

    def _variable(self, x: Variable, fresh: Callable[[Any], bool]) -> str:
        """It is built without `Variable.__init__`, whose checks take as long as a small step."""
        constant, add = self.constant, self.statements.append
        if fresh(x):
            node = self._let(f"{constant(Node)}({self.express(x._raw, fresh)}, False)")
            kind = constant(Variable)
            if x.name is not None:
                add(f"{node}.name = {self.express(x.name)}")
        else:
            node, kind = self.express(x._node), self.express(plain_class(type(x)))
        name = self._let(f"{constant(object.__new__)}({kind})")
        add(f"{name}._node = {node}; {node}.handle = {constant(ref)}({name})")
        if not fresh(x) and (own := self._attributes(x)):
            add(f"{name}.__dict__.update({self.express(own)})")
        return name

    def _node(self, x: Node) -> str:
        """Its creator is left to the caller."""
        name = self._let(f"{self.constant(Node)}({self.express(x.data)}, {x.requires_grad})")
        self.nodes[x], self._made[id(x)] = name, (name, x)  # before its gradient, which may be it
        for field in ("name", "kind", "grad"):
            if (value := getattr(x, field)) is not None and value is not Variable:
                self.statements.append(f"{name}.{field} = {self.express(value)}")
        return name


def _function(code: Any, namespace: Any, defaults: Any, closure: Any, keywords: Any) -> Any:
    function = FunctionType(code, namespace, None, defaults, closure)
    function.__kwdefaults__ = keywords
    return function


def _instance(cls: type, base: Any, items: list[Any], attributes: dict[str, Any]) -> Any:
    """Its `__init__` has run in the trace, and must not run again."""
    x = base.__new__(cls, items) if base in (tuple, frozenset) else base.__new__(cls)
    if base in (list, set):
        base.__init__(x, items)
    for key, value in items if issubclass(base, dict) else ():
        base.__setitem__(x, key, value)
    for key, value in attributes.items():
        object.__setattr__(x, key, value)
    return x
