import sys

import pytest

from dezero import cuda
from dezero.kernels import dispatch
from tests.gpu import standin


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
    monkeypatch.setitem(sys.modules, "cupy", standin.module())
    return cuda.cupy


@pytest.fixture(params=["stand_in", "gpu"])
def cupy(request):
    return request.getfixturevalue(request.param)
