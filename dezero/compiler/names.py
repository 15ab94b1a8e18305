"""What a piece of code can reach, judging by the names in it."""

import dis
import functools
import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

_REFLECTION = frozenset(
    {"getattr", "hasattr", "setattr", "vars", "__dict__", "attrgetter", "globals", "deepcopy"}
)


class Names(NamedTuple):
    """The names in a function and in those nested in it.

    Attributes:
        attributes: Those that may be attributes, strings included.
        globals: The global variables that it reads or assigns.
        imports: The modules that it imports as it runs.
        lines: For each name and each enclosed variable, the last line on which it occurs.
        reflects: It may compute the name of an attribute.
    """

    attributes: tuple[str, ...]
    globals: tuple[str, ...]
    imports: tuple[str, ...]
    lines: dict[str, int]
    reflects: bool


@functools.lru_cache(4096)
def names_in(code: CodeType) -> Names:
    """The `Names` of a function's code."""
    found: dict[str, dict[str, None]] = {"attributes": {}, "globals": {}, "imports": {}}
    lines, pending = {}, [code]
    while pending:
        for instruction in dis.get_instructions(pending.pop()):
            operation, value = instruction.opname, instruction.argval
            if isinstance(value, CodeType):
                pending.append(value)
            if not isinstance(value, str) or "FAST" in operation:
                continue
            if instruction.positions and instruction.positions.lineno:
                lines[value] = instruction.positions.lineno
            if operation == "IMPORT_NAME":
                found["imports"][value] = None
            elif operation.endswith(("_GLOBAL", "_NAME")):
                found["globals"][value] = None
            elif instruction.opcode not in dis.hasfree:
                found["attributes"][value] = None
    reflects = not _REFLECTION.isdisjoint([*found["attributes"], *found["globals"]])
    attributes, globals_, imports = map(tuple, found.values())
    return Names(attributes, globals_, imports, lines, reflects)


def functions_of(x: Any) -> list[FunctionType]:
    """The Python functions behind a method or a descriptor."""
    parts = (x.fget, x.fset) if isinstance(x, property) else (x,)
    parts = (x.__func__,) if isinstance(x, staticmethod | classmethod) else parts
    return [f for f in parts if isinstance(f, FunctionType)]


def file_of(x: type | ModuleType) -> str:
    """Where a class or a module is defined. Only the interpreter's own modules have no file."""
    name = x.__module__ if isinstance(x, type) else x.__name__
    module = x if isinstance(x, ModuleType) else sys.modules.get(name)
    built_in = name.partition(".")[0] in sys.stdlib_module_names
    return getattr(module, "__file__", None) or ("<frozen >" if built_in else name)
