"""A stand-in for CuPy that computes with NumPy and is as strict as CuPy.

Its arrays refuse implicit conversion and mixing with NumPy's, and count the reads that would make
the host wait. Where CuPy is installed, each name and keyword is also looked up there.
"""

import functools
import inspect
import operator
import types

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

try:
    import cupy as real
except ImportError:
    real = None

_TAKE_HOST_ARRAYS = {"array", "asarray", "ascontiguousarray", "result_type", "can_cast"}
_SIZED_BY_VALUES = {"nonzero", "flatnonzero", "argwhere", "unique", "compress", "bincount"}
_SCALARS = {bool, int, float, *np.sctypeDict.values()}


def _in_cupy(path):
    return real and operator.attrgetter(path)(real)


@functools.cache
def _signature(path):
    try:
        return inspect.signature(_in_cupy(path))
    except (TypeError, ValueError):  # compiled, without a signature
        return None


def _map(f, x):
    if isinstance(x, dict):
        return {key: _map(f, item) for key, item in x.items()}
    if isinstance(x, tuple | list):
        items = [_map(f, item) for item in x]
        return x._make(items) if hasattr(x, "_make") else type(x)(items)
    return f(x)


def _lenient(x):
    return x._values if isinstance(x, ndarray) else x


def _strict(x):
    if isinstance(x, np.ndarray) or (hasattr(x, "__array_function__") and type(x) is not ndarray):
        raise TypeError(f"Unsupported type {type(x)}")
    return _lenient(x)


def _call(path, function, *args, **kwargs):
    """`function`, standing for CuPy's `path`. Scalar results become 0-d arrays, as there."""
    name, given = path.rpartition(".")[2], []
    if signature := _signature(path):
        signature.bind(*args, **kwargs)
    elif real and path.startswith("ndarray."):
        declaration = _in_cupy(path).__doc__.partition("\n")[0]
        if unknown := [keyword for keyword in kwargs if keyword not in declaration]:
            raise TypeError(f"{declaration} takes no {unknown}")
    _map(given.append, (args, kwargs))
    ndarray.waits += name in _SIZED_BY_VALUES
    args, kwargs = _map(_lenient if name in _TAKE_HOST_ARRAYS else _strict, (args, kwargs))
    with np.errstate(all="ignore"):
        result = function(*args, **kwargs)
    return _map(lambda y: _wrap(y, given), result)


def _wrap(y, given):
    if not isinstance(y, np.ndarray | np.generic):
        return y
    for x in given:
        if type(x) is ndarray and y is x._values:
            return x
        if type(x) is ndarray and np.may_share_memory(y, x._values):
            return ndarray(y, x if x.base is None else x.base)
    return ndarray(np.array(y))


class ndarray(NDArrayOperatorsMixin):
    __array_priority__ = 100
    __hash__ = None
    waits = 0

    def __init__(self, values, base=None):
        self._values, self.base = values, base

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        _in_cupy(f"ndarray.{name}")
        found = getattr(self._values, name)
        if callable(found):
            return functools.partial(_call, f"ndarray.{name}", getattr(np.ndarray, name), self)
        return _wrap(found, [self])

    @property
    def flags(self):
        names = "c_contiguous", "f_contiguous", "owndata"
        return types.SimpleNamespace(**{name: getattr(self._values.flags, name) for name in names})

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        if not {*map(type, inputs)} <= {ndarray, np.ndarray, *_SCALARS}:
            if kwargs.get("out"):
                raise TypeError("an operator that works in place defers to no other type")
            return NotImplemented
        if not kwargs.keys() <= {"out", "dtype", "casting", "axis", "keepdims"}:
            raise TypeError(f"Wrong arguments {kwargs}")
        if ufunc.__name__.startswith(("less", "greater", "equal", "not_equal")):
            inputs = [x.item() if type(x) is np.ndarray and not x.ndim else x for x in inputs]
        path = ufunc.__name__ + f".{method}" * (method != "__call__")
        return _call(path, getattr(ufunc, method), *inputs, **kwargs)

    def __array_function__(self, function, kinds, args, kwargs):
        if not set(kinds) <= {ndarray, np.ndarray}:
            return NotImplemented
        path = ".".join([*function.__module__.split(".")[1:], function.__name__])
        return _call(path, function, *args, **kwargs)

    def __getitem__(self, index):
        index = _map(_lenient, index if isinstance(index, tuple) else (index,))
        ndarray.waits += any(getattr(i, "dtype", None) == np.dtype(bool) for i in index)
        return _wrap(self._values[index], [self])

    def __setitem__(self, index, values):
        self._values[_map(_lenient, index)] = _strict(values)

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __deepcopy__(self, memo):
        return self.copy()

    def get(self):
        ndarray.waits += 1
        return self._values.copy()

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def __int__(self):
        return int(self.get())

    def __repr__(self):
        return repr(self.get())

    def __format__(self, spec):
        return format(self.get(), spec)


class _Function:
    """One of NumPy's functions or ufuncs, under CuPy's rules."""

    def __init__(self, path, function):
        self.path, self.function = path, function

    def __call__(self, *args, **kwargs):
        return _call(self.path, self.function, *args, **kwargs)

    def at(self, out, index, values):
        self.function.at(_strict(out), _map(_lenient, index), _strict(values))


class _Module(types.ModuleType):
    """The names that both `source` and CuPy have."""

    def __init__(self, prefix, source, **own):
        super().__init__("cupy")
        vars(self).update(own, _prefix=prefix, _source=source)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        found, path = getattr(self._source, name), self._prefix + name
        _in_cupy(path)
        return _Function(path, found) if callable(found) and not isinstance(found, type) else found


def module():
    """What to put in `sys.modules` as "cupy"."""
    return _Module(
        "",
        np,
        ndarray=ndarray,
        linalg=_Module("linalg.", np.linalg),
        random=_Module("random.", np.random.RandomState(0)),
        cuda=types.SimpleNamespace(is_available=lambda: True),
    )
