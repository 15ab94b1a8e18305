"""The copy of a Variable's Node, and what stands for the graph behind it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn
from weakref import ref

from dezero.compiler.guards import Place
from dezero.compiler.holders import Holder, attributes_of
from dezero.core.function import Function
from dezero.core.node import SCALARS, Node
from dezero.core.variable import Variable
from dezero.functions.arrays.memory import Window
from dezero.ir import CompileError
from dezero.ir.errors import Unfollowed, users_line
from dezero.ir.tracer import active

if TYPE_CHECKING:
    from dezero.compiler.state import State

FIELDS = ("data", "grad", "requires_grad", "creator", "name")


class _UnreadNode(Node):
    """Reads each field from the original when it is first used. Most steps never read `grad`."""

    __slots__ = ("loaders",)
    loaders: dict[int, Callable[[str], Any]]

    def __getattr__(self, name: str) -> Any:
        if name not in FIELDS:
            raise AttributeError(name)
        load = self.loaders.get(id(self))
        return load(name) if load else None  # After the trace, no field matters that was not read.


def plain_class(cls: type) -> type:
    """The class that a Variable had before it was written to; any other class as it is."""
    return cls.__bases__[1] if issubclass(cls, Window) else cls


def copy_node(state: State, x: Variable, copy: Variable, place: Place) -> None:
    """Give `copy` a Node that stands for that of `x`."""
    original, variable = x._node, place.code
    name, node = state.guards.let(f"{variable}._node"), _UnreadNode(None, False)
    node.number, node.generation, node.kind = original.number, original.generation, type(copy)
    copy._node, node.handle, node.loaders = node, ref(copy), state.loaders
    for field in FIELDS:
        delattr(node, field)

    def refuse() -> NoReturn:
        state.trace.fail(f"it cannot follow assignments to the items of {place}", Unfollowed)

    def load(field: str) -> Any:
        if field == "grad" and isinstance(x, Window):
            refuse()
        value, code = getattr(original, field), f"{name}.{field}"
        if field == "creator" and value is not None:
            state.guards.require(f"{code} is not None")
            value = EARLIER_GRAPH
        elif field == "data" and type(value) in SCALARS:
            value = state.read(original.array(), place.at(f"{name}.array()", field))
        elif field == "grad" and value is not None:
            value = state.read(
                Variable.new_handle(original).grad, place.at(f"{variable}.grad", field)
            )
        else:
            value = state.read(value, place.at(code, field))
        setattr(node, field, value)
        holder.start[field] = value
        return value

    def contents() -> dict[str, Any]:
        if isinstance(copy, Window):
            refuse()
        return attributes_of(node, FIELDS) | {"node": copy._node}

    def store(field: str, value: str) -> str:
        if isinstance(x, Window) and field != "data":
            refuse()
        if field == "node":  # as a Buffer does
            return f"{variable}._node = {value}; {value}.handle = {state.constant(ref)}({variable})"
        # Through the Variable, an older graph notices new data, and a `grad` becomes the seed.
        is_seed = field == "grad" and copy._seed is not None and copy._seed() is node.grad
        return f"{variable if field == 'data' or is_seed else name}.{field} = {value}"

    holder = Holder(contents, store, place, owner=Node, unread=FIELDS)
    state.holders.append(holder)
    state.loaders[id(node)], state.names[id(node)] = load, name
    state.nodes.append(node)


class EarlierGraph(Function):
    """Stands for the graph behind a Variable that enters a compiled step or outlives it."""

    sources = (Node(None, True),)

    def pull(self, *args: Any) -> NoReturn:
        reason = (
            "backward() cannot cross the edge of a compiled training step, but it reached a "
            "Variable that was computed on the other side. Call reset_state() or "
            "unchain_backward() at each step, or detach() that Variable"
        )
        if trace := active.get():
            trace.fail(reason)
        raise CompileError(reason + users_line())


EARLIER_GRAPH = EarlierGraph()
