"""DeZero: define-by-run automatic differentiation and deep learning, on NumPy and CuPy."""

import importlib as _importlib
import typing as _typing

from dezero import (
    core,
    core_simple,
    cuda,
    functions,
    functions_conv,
    layers,
    models,
    optimizers,
    optional,
    utils,
)
from dezero.core import (
    Config,
    Function,
    Parameter,
    Variable,
    as_array,
    as_variable,
    no_grad,
    setup_variable,
    test_mode,
    using_config,
)
from dezero.core.trees import register_tree
from dezero.kernels.random import seed
from dezero.layers import Layer
from dezero.models import Model
from dezero.utils.profiling import profile

if _typing.TYPE_CHECKING:
    from dezero import autodiff, compiler, dataloaders, datasets, distributed, training, transforms
    from dezero.autodiff import (
        Dual,
        checkpoint,
        custom_jvp,
        custom_vjp,
        detect_anomaly,
        grad,
        hessian,
        hvp,
        jacobian,
        jvp,
        stop_gradient,
        value_and_grad,
        vjp,
        vmap,
    )
    from dezero.compiler import CompileError, Graph, Spec, compile
    from dezero.dataloaders import DataLoader, SeqDataLoader
    from dezero.datasets import Dataset
    from dezero.training import evaluate, fit, load_checkpoint, predict, save_checkpoint

if optional.under_mpi():  # from here on, an exception on one rank must end the job
    _importlib.import_module("dezero.distributed")

__version__ = "0.1.0"
is_simple_core = False

# These modules, and the names taken from them, load at first use, to keep the import quick.
_LATER = {
    "autodiff": (
        *("grad", "value_and_grad", "vjp", "jvp", "Dual", "jacobian", "hessian", "hvp", "vmap"),
        *("checkpoint", "custom_jvp", "custom_vjp", "detect_anomaly", "stop_gradient"),
    ),
    "compiler": ("CompileError", "Graph", "Spec", "compile"),
    "dataloaders": ("DataLoader", "SeqDataLoader"),
    "datasets": ("Dataset",),
    "training": ("evaluate", "fit", "load_checkpoint", "predict", "save_checkpoint"),
    "distributed": (),
    "transforms": (),
}
_HOMES = {name: module for module, names in _LATER.items() for name in (module, *names)}
__all__ = [name for name in (*globals(), *_HOMES) if not name.startswith("_")]


def __getattr__(name: str) -> _typing.Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = _importlib.import_module(f"{__name__}.{_HOMES[name]}")
    globals()[name] = module if name in _LATER else getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
