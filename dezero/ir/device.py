"""CuPy as a traced function sees it through `cuda.get_array_module`."""

import sys
from typing import Any

import numpy as np

from dezero.ir.standin import StandIn, leader


class _TracedCupy:
    """CuPy's functions refuse stand-ins, so calls on those go through NumPy's protocols."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        on_device, on_host = getattr(sys.modules["cupy"], name), getattr(np, name, None)
        if isinstance(on_host, np.ufunc):
            return on_host
        if not callable(on_host) or isinstance(on_host, type):
            return on_device

        def call(*args: Any, **options: Any) -> Any:
            if name == "asarray" and isinstance(args[0], StandIn) and args[0].array_module is self:
                return args[0].astype((*args[1:], options.get("dtype"))[0] or args[0].dtype)
            return (on_device if leader(args, options) is None else on_host)(*args, **options)

        return call


traced_cupy = _TracedCupy()
