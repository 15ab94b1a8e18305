"""DeZero: define-by-run automatic differentiation and deep learning, on NumPy and CuPy."""

from dezero import (
    autodiff,
    compiler,
    core,
    core_simple,
    cuda,
    dataloaders,
    datasets,
    distributed,
    functions,
    functions_conv,
    layers,
    models,
    optimizers,
    training,
    transforms,
    utils,
)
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
from dezero.dataloaders import DataLoader, SeqDataLoader
from dezero.datasets import Dataset
from dezero.kernels.random import seed
from dezero.layers import Layer
from dezero.models import Model
from dezero.training import evaluate, fit, load_checkpoint, predict, save_checkpoint
from dezero.utils.profiling import profile

__version__ = "0.1.0"
is_simple_core = False
