"""Numba versions of the kernels. This loads at the first large array, never with `dezero`."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):  # each registers its kernels
    importlib.import_module(f"{__name__}.{_module.name}")
