import importlib
import inspect

import numpy as np
import pytest
import scipy
import scipy.spatial.distance

import dezero.scipy
from dezero import grad


def test_other_names_and_submodules_are_scipys():
    from dezero.scipy.spatial.distance import cdist

    from dezero.scipy.linalg import blas, expm, schur

    assert (blas, schur, cdist) == (
        scipy.linalg.blas,
        scipy.linalg.schur,
        scipy.spatial.distance.cdist,
    )
    assert dezero.scipy.linalg.expm is expm is not scipy.linalg.expm
    assert (
        dezero.scipy.constants is scipy.constants and dezero.scipy.__version__ == scipy.__version__
    )
    assert importlib.import_module("dezero.scipy.sparse.csgraph") is scipy.sparse.csgraph
    assert dezero.scipy.sparse.linalg.spsolve is not scipy.sparse.linalg.spsolve
    assert inspect.signature(expm) == inspect.signature(scipy.linalg.expm)
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("dezero.scipy.missing")


def test_a_star_import_takes_ours_and_theirs():
    names = {}
    exec("from dezero.scipy.linalg import *", names)
    assert names["expm"] is dezero.scipy.linalg.expm and names["lu"] is scipy.linalg.lu


def test_a_function_without_a_derivative_refuses_variables():
    with pytest.raises(TypeError, match="SciPy's function has no rule"):
        grad(lambda a: dezero.scipy.linalg.schur(a)[0].sum())(np.eye(2))
