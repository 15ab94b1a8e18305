import functools
import os
import re
import shutil
import sys

import pytest

from dezero import cuda
from dezero.compiler import trust
from dezero.ir import errors
from dezero.kernels import dispatch
from tests.gpu import emulator, standin


def install(modules, monkeypatch):
    monkeypatch.setenv("CUPY_SEED", "0")
    # `compile` must take the stand-in for a library, as it does CuPy, and not for the program.
    pure = re.compile(rf"tests\.gpu\.(standin|emulator)|{trust._PURE_MODULES.pattern}", re.VERBOSE)
    monkeypatch.setattr(trust, "_PURE_MODULES", pure)
    monkeypatch.setattr(errors, "_DEZERO", (*errors._DEZERO, standin.__file__, emulator.__file__))
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    return cuda.cupy


@pytest.fixture
def gpu():
    """CuPy, with a card."""
    if not cuda.gpu_enable:
        pytest.skip("needs a GPU and CuPy")
    return cuda.cupy


@pytest.fixture
def stand_in(monkeypatch):
    """The strict stand-in in CuPy's place. It runs no CUDA, so the reference kernels serve."""
    monkeypatch.setattr(dispatch, "load_tuned", lambda device: False)
    return install(standin.modules(), monkeypatch)


emulated_modules = functools.cache(emulator.modules)


@pytest.fixture
def runs_cuda(monkeypatch):
    """CuPy with a card or, without one, the emulator, which runs our CUDA source on the CPU."""
    if not cuda.gpu_enable:
        if sys.platform != "linux" or not shutil.which("g++"):
            pytest.skip("needs a GPU, or Linux and g++")
        install(emulated_modules(), monkeypatch)
        for name, module in list(sys.modules.items()):
            if name.startswith("dezero.codegen.cuda.") and hasattr(module, "cupy"):
                monkeypatch.setattr(module, "cupy", cuda.cupy)
    if not dispatch.load_tuned("gpu"):
        pytest.skip("DEZERO_FAST=0 turns the tuned kernels off")
    return cuda.cupy


@pytest.fixture
def runs_all_cuda(request):
    """For the many tests that take minutes in the emulator. DEZERO_EMULATE=1 runs them there."""
    return request.getfixturevalue("runs_cuda" if os.environ.get("DEZERO_EMULATE") else "gpu")


@pytest.fixture(params=["stand_in", "runs_all_cuda"], ids=["stand_in", "gpu"])
def cupy(request):
    return request.getfixturevalue(request.param)
