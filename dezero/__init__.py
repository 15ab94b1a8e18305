"""DeZero: define-by-run automatic differentiation and deep learning, on NumPy and CuPy."""

import importlib as _importlib
import typing as _typing

from dezero import (
    codegen,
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
from dezero.codegen.loading import show_config
from dezero.codegen.threads import get_num_threads, set_num_threads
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
from dezero.functions.elementwise import arithmetic as _arithmetic
from dezero.kernels.random import seed
from dezero.layers import Buffer, Layer
from dezero.models import Model
from dezero.trees import register_tree
from dezero.utils.profiling import profile

if _typing.TYPE_CHECKING:
    from dezero import (
        autodiff,
        compiler,
        dataloaders,
        datasets,
        distributed,
        random,
        training,
        transforms,
    )
    from dezero.autodiff import (
        Dual,
        checkpoint,
        cond,
        custom_jvp,
        custom_vjp,
        detect_anomaly,
        grad,
        hessian,
        hvp,
        jacobian,
        jvp,
        scan,
        stop_gradient,
        value_and_grad,
        vjp,
        vmap,
        while_loop,
    )
    from dezero.compiler import CompileError, Graph, Spec, compile
    from dezero.dataloaders import DataLoader, PadCollate, SeqDataLoader, WeightedSampler
    from dezero.datasets import Dataset
    from dezero.export import export_onnx
    from dezero.training import evaluate, fit, load_checkpoint, predict, save_checkpoint

if optional.under_mpi():  # from here on, an exception on one rank must end the job
    _importlib.import_module("dezero.distributed")

# Programs for the book import `add`, `Add` and the other arithmetic from `dezero.core`.
vars(core).update({name: getattr(_arithmetic, name) for name in _arithmetic.__all__})

__version__ = "0.1.0"
is_simple_core = False

# These modules, and the names taken from them, load at first use, to keep the import quick.
_LATER = {
    "autodiff": (
        *("grad", "value_and_grad", "vjp", "jvp", "Dual", "jacobian", "hessian", "hvp", "vmap"),
        *("checkpoint", "custom_jvp", "custom_vjp", "detect_anomaly", "stop_gradient"),
        *("scan", "cond", "while_loop"),
    ),
    "compiler": ("CompileError", "Graph", "Spec", "compile"),
    "dataloaders": ("DataLoader", "PadCollate", "SeqDataLoader", "WeightedSampler"),
    "datasets": ("Dataset",),
    "training": ("evaluate", "fit", "load_checkpoint", "predict", "save_checkpoint"),
    "export": ("export_onnx",),
    "distributed": (),
    "transforms": (),
    "random": (),
    "numpy": (),
    "scipy": (),
}
_HOMES = {name: module for module, names in _LATER.items() for name in (module, *names)}
_NAMED_AFTER_OTHERS = ("numpy", "random", "scipy")  # `from dezero import *` must not hide those
__all__ = [n for n in (*globals(), *_HOMES) if n[0] != "_" and n not in _NAMED_AFTER_OTHERS]


def __getattr__(name: str) -> _typing.Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = _importlib.import_module(f"{__name__}.{_HOMES[name]}")
    globals()[name] = module if name in _LATER else getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES} - {"scipy"})  # `help` loads all these. SciPy is optional.
