"""A stand-in for CuPy that computes with NumPy and is as strict as CuPy.

Its arrays refuse implicit conversion and mixing with NumPy's, and count the reads that would make
the host wait. Where CuPy is installed, each name and keyword is also looked up there.
"""

import contextlib
import contextvars
import functools
import inspect
import operator
import os
import types

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

try:
    import cupy as real
except ImportError:
    real = None

_TAKE_HOST_ARRAYS = {"array", "asarray", "ascontiguousarray", "result_type", "can_cast"}
_SIZED_BY_VALUES = {"nonzero", "flatnonzero", "argwhere", "unique", "compress", "bincount"}
_ATOMIC = "float32", "float64", "int32", "uint32", "uint64"
_SCALARS = {bool, int, float, complex, *np.sctypeDict.values()}
_linalg_errors = contextvars.ContextVar("linalg_errors", default="ignore")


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
        if path in ("linalg.cholesky", "linalg.inv", "linalg.solve"):
            result = _factorize(function, *args, **kwargs)
        else:
            result = function(*args, **kwargs)
    return _map(lambda y: _wrap(y, given), result)


def _factorize(function, a, *b):
    """CuPy broadcasts no leading axes here, and gives invalid numbers unless asked to raise."""
    if b and b[0].ndim > 1 and a.shape[:-1] != b[0].shape[:-1]:
        raise ValueError("a must have (..., M, M) shape and b must have (..., M, K)")
    try:
        return function(a, *b)
    except np.linalg.LinAlgError:
        if _linalg_errors.get() == "raise":
            raise
        return np.full_like(b[0] if b else a, np.nan)


def _wrap(y, given):
    if not isinstance(y, np.ndarray | np.generic):
        return y
    for x in given:
        if type(x) is ndarray and y is x._values:
            return x
        if type(x) is ndarray and np.may_share_memory(y, x._values):
            return ndarray.holding(y, x if x.base is None else x.base)
    return ndarray.holding(np.array(y))


def at_address(address, shape, dtype, strides):
    """A NumPy array on memory that something else owns."""
    described = {"data": (address, False), "typestr": np.dtype(dtype).str, "version": 3}
    interface = described | {"shape": shape, "strides": strides}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))


class MemoryPointer:
    """An address within the allocation of the array `owner`."""

    def __init__(self, ptr, owner):
        self.ptr, self.owner = ptr, owner
        self.mem = types.SimpleNamespace(ptr=owner._values.ctypes.data)

    def __add__(self, offset):
        return MemoryPointer(self.ptr + offset, self.owner)

    def copy_from_host_async(self, address, size):
        raise ValueError("an asynchronous copy needs pinned memory, and the stand-in has none")


class ndarray(NDArrayOperatorsMixin):
    __array_priority__ = 100
    __hash__ = None
    waits = 0

    def __init__(self, shape, dtype, memptr, strides=None):
        self._values, self.base = at_address(memptr.ptr, shape, dtype, strides), memptr.owner

    @classmethod
    def holding(cls, values, base=None):
        made = cls.__new__(cls)
        made._values, made.base = values, base
        return made

    @property
    def data(self):
        return MemoryPointer(self._values.ctypes.data, self if self.base is None else self.base)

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
        if isinstance(values, list | tuple):
            raise TypeError("only a number or a CuPy array can be assigned")
        index, values = _map(_lenient, index), _strict(values)
        self._values[index] = values
        # CuPy does not say which value stays at a place that is named twice. Here the first does.
        places = np.arange(self.size).reshape(self.shape)[index]
        if np.ndim(values) and len(np.unique(places)) < places.size:
            spread = np.empty(places.shape, self.dtype)
            spread[...] = values
            self._values.flat[places.ravel()[::-1]] = spread.ravel()[::-1]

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
        if out.dtype.name not in _ATOMIC + ("float16", "int64") * (self.path == "add"):
            raise TypeError(f"cupy.{self.path}.at takes no {out.dtype}")
        function = {"maximum": np.fmax, "minimum": np.fmin}.get(self.path, self.function)  # no NaN
        function.at(_strict(out), _map(_lenient, index), _strict(values))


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


class Generators:
    """One random generator for each card, made at its first draw. `card` is the current one."""

    def __init__(self):
        self.card, self.states = 0, {}

    def reset_states(self):
        self.states.clear()

    def __getattr__(self, name):
        seed = os.environ.get("CUPY_SEED")
        fresh = np.random.RandomState(None if seed is None else int(seed))
        return getattr(self.states.setdefault(self.card, fresh), name)


@contextlib.contextmanager
def errstate(*, linalg):
    token = _linalg_errors.set(linalg)
    try:
        yield
    finally:
        _linalg_errors.reset(token)


def modules(**own):
    """What to put in `sys.modules` as "cupy" and "cupyx"."""
    libraries = dict.fromkeys(["cublas", "curand", "cusolver"])
    members = {
        "ndarray": ndarray,
        "linalg": _Module("linalg.", np.linalg),
        "fft": _Module("fft.", np.fft),
        "random": _Module("random.", Generators()),
        "cuda": types.SimpleNamespace(is_available=lambda: True, **libraries),
    }
    cupyx = types.SimpleNamespace(errstate=errstate)
    return {"cupy": _Module("", np, **members | own), "cupyx": cupyx}
