"""Lets a module of ours stand for another library's, and take from it all that it lacks."""

import importlib
import importlib.machinery
import importlib.util
import sys
from types import ModuleType
from typing import Any


def pass_through(namespace: dict[str, Any], real: ModuleType) -> None:
    """Make the module with these globals show the names and the submodules of `real`."""
    name = namespace["__name__"]

    def missing(attribute: str) -> Any:
        if attribute.startswith("__") and attribute not in ("__version__", *real.__all__):
            raise AttributeError(f"module {name!r} has no attribute {attribute!r}")
        found = getattr(real, attribute)
        if getattr(found, "__name__", None) == f"{real.__name__}.{attribute}":  # ours, if any
            return importlib.import_module(f"{name}.{attribute}")
        return found

    namespace.update(__getattr__=missing, __dir__=lambda: dir(real), __all__=real.__all__)
    namespace.setdefault("__path__", [])  # only a package has submodules
    if not any(isinstance(f, _Aliases) and name.startswith(f.ours) for f in sys.meta_path):
        sys.meta_path.insert(0, _Aliases(f"{name}.", f"{real.__name__}.", namespace["__path__"][0]))


class _Aliases:
    """Serves `import ours.a.b` with the module `theirs.a.b`, unless `folder` has our own."""

    def __init__(self, ours: str, theirs: str, folder: str) -> None:
        self.ours, self.theirs, self.folder = ours, theirs, folder

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if not name.startswith(self.ours):
            return None
        own = [folder for folder in path if folder.startswith(self.folder)]
        if importlib.machinery.PathFinder.find_spec(name, own):
            return None
        exists = importlib.util.find_spec(self.theirs + name.removeprefix(self.ours))
        return exists and importlib.machinery.ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        real = self.theirs + module.__name__.removeprefix(self.ours)
        sys.modules[module.__name__] = importlib.import_module(real)
