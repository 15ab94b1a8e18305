"""The table of operations. Each module here lists `CASES`, and every mode is tested on all."""

import importlib
import pkgutil


def all_cases():
    """The cases of every module in this package."""
    modules = [
        importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)
    ]
    return [case for module in modules for case in getattr(module, "CASES", ())]
