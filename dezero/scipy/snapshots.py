"""A copy of a function, with what it reads as that is now. A backward pass can call it later."""

import functools
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from dezero.core.variable import Variable

MAX_COPIED = 1 << 16
"""A larger array is shared."""


class Snapshot:
    """`function` does not see a loop's next turn, or a later write into an array.

    It follows closures, the globals of the function's own module, containers and the object of a
    method. Other objects, such as Layers, are shared.

    Attributes:
        variables: The Variables that were found.
    """

    def __init__(self, function: Any) -> None:
        self.copies: dict[int, Any] = {}
        self.variables: list[Variable] = []
        self.function = self._copy(function)

    def _copy(self, x: Any) -> Any:
        if id(x) in self.copies:
            return self.copies[id(x)]
        if isinstance(x, Variable):
            self.variables.append(y := Variable.new_handle(x._node))
            return y
        if type(x) is np.ndarray:
            return x.copy() if x.size <= MAX_COPIED else x
        if type(x) in (tuple, list):
            return type(x)(map(self._copy, x))
        if type(x) is dict:
            twin = self.copies[id(x)] = {}
            twin.update({key: self._copy(item) for key, item in x.items()})
            return twin
        if type(x) is functools.partial:
            return functools.partial(
                self._copy(x.func), *self._copy(x.args), **self._copy(x.keywords)
            )
        if type(x) is MethodType and type(getattr(x.__self__, "__dict__", None)) is dict:
            owner = object.__new__(type(x.__self__))
            vars(owner).update(self._copy(vars(x.__self__)))
            return MethodType(x.__func__, owner)
        return self._copy_function(x) if type(x) is FunctionType else x

    def _copy_function(self, f: FunctionType) -> FunctionType:
        cells = tuple(CellType() for _ in f.__closure__ or ())
        names = dict(f.__globals__)
        g = self.copies[id(f)] = FunctionType(f.__code__, names, f.__name__, None, cells)
        g.__defaults__, g.__kwdefaults__ = self._copy((f.__defaults__, f.__kwdefaults__))
        vars(g).update(vars(f))
        for cell, old in zip(cells, f.__closure__ or (), strict=True):
            if old != CellType():  # it is not empty
                cell.cell_contents = self._copy(old.cell_contents)
        for name in _names(f.__code__) & names.keys():
            if getattr(names[name], "__globals__", f.__globals__) is f.__globals__:
                names[name] = self._copy(names[name])
        return g


def _names(code: CodeType) -> set[str]:
    inner = [_names(each) for each in code.co_consts if isinstance(each, CodeType)]
    return set(code.co_names).union(*inner)
