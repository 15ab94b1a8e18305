"""Loads a device's tuned kernels at the first large array, and tells what is in use."""

import functools
import importlib
import importlib.util
import os
import platform
import warnings

import numpy as np

from dezero.codegen.threads import get_num_threads
from dezero.kernels import dispatch


@functools.cache
def why_no_native_code() -> str | None:
    """Load the CPU's native code, or give the reason why there is none."""
    if importlib.util.find_spec("llvmlite") is None:
        return "llvmlite, which the extra 'fast' supplies, is not installed"
    try:
        importlib.import_module("dezero.codegen.cpu.launch")
    except MemoryError:
        raise
    except Exception as error:  # a broken or mismatched library can raise any kind
        reason = f"{type(error).__name__}: {error}"
        warnings.warn(
            f"dezero cannot load native code, and carries on with NumPy, which is slower. Set "
            f"DEZERO_FAST=0 if that is what you want. The cause: {reason}",
            RuntimeWarning,
            stacklevel=2,
        )
        return reason
    return None


def _load_cpu() -> bool:
    if why_no_native_code():
        return False
    importlib.import_module("dezero.codegen.cpu.kernels")
    return True


def _load_gpu() -> bool:
    importlib.import_module("dezero.codegen.cuda.kernels")
    return True


dispatch.loaders.update(cpu=_load_cpu, gpu=_load_gpu)


def show_config() -> None:
    """Print the back end, the instruction set and the number of threads that the CPU path uses."""
    reason = "DEZERO_FAST=0" if os.environ.get("DEZERO_FAST") == "0" else why_no_native_code()
    if reason:
        lines = {"back end": f"NumPy ({reason})", "instruction set": "chosen by NumPy"}
        lines["threads"] = "1, and NumPy's own in matrix products"
    else:
        from dezero.codegen.cpu import library

        lines = library.describe() | {"threads": str(get_num_threads())}
    system = f"{platform.system()} {platform.machine()}"
    lines["system"] = f"{system}, Python {platform.python_version()}, NumPy {np.__version__}"
    for name, text in lines.items():
        print(f"{name}: {text}")
