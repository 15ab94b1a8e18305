"""NumPy, with arrays that can take derivatives: `import dezero.numpy as np`.

>>> import dezero
>>> import dezero.numpy as np
>>> def f(x):
...     y = np.zeros(2)
...     y[0] = x**2
...     return np.sum([y[0], x])
>>> dezero.grad(f)(3.0)
array(7.)

Every name of NumPy is here. There are two differences. Inside a transform, new floating arrays can
be written to with values that have derivatives. And a list of Variables counts as an array.
"""

from typing import Any

import numpy as _np

from dezero.numpy import creation as _creation
from dezero.numpy import wrapping as _wrapping

_wrapping.stand_for(_np, globals(), _creation.VERSIONS)
_look_up = globals()["__getattr__"]
c_, r_ = _creation.Joiner(_np.c_), _creation.Joiner(_np.r_)
mgrid, ogrid = _creation.Joiner(_np.mgrid), _creation.Joiner(_np.ogrid)
fromiter, ndenumerate, vectorize = _creation.fromiter, _creation.ndenumerate, _creation.vectorize


def __getattr__(name: str) -> Any:
    if name == "ndarray":  # a class, so it cannot be wrapped as the functions are
        return _creation.ndarray if _wrapping.in_transform() else _np.ndarray
    return _look_up(name)
