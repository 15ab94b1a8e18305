"""The stand-in refuses what CuPy refuses. With a GPU, the same lines run on CuPy itself."""

import sys

import numpy as np
import pytest

from dezero import Variable
from tests.gpu import standin

REFUSED = {
    "conversion": lambda x: np.asarray(x),
    "a NumPy operand": lambda x: x + np.ones(3),
    "a 0-d NumPy operand": lambda x: np.array(2.0) * x,
    "a list operand": lambda x: x + [1, 2, 3],  # noqa: RUF005
    "joining": lambda x: np.concatenate([x, np.ones(3)]),
    "a Variable in place": lambda x: x.__iadd__(Variable(x)),
    "a ufunc's mask": lambda x: np.add(x, x, where=x > 0),
    "a flag": lambda x: x.flags.writeable,
}
MISSING = {
    "function": lambda x: np.vecdot(x, x),
    "keyword": lambda x: np.sum(x, initial=1),
    "keyword of a method": lambda x: x.max(initial=1),
}


@pytest.mark.parametrize("name", [*REFUSED, *MISSING])
def test_refusals(cupy, name):
    if name in MISSING and standin.real is None:
        pytest.skip("needs CuPy")
    with pytest.raises((TypeError, AttributeError)):
        (REFUSED | MISSING)[name](cupy.ones(3))


def test_solve_broadcasts_no_leading_axes(cupy):
    with pytest.raises(ValueError, match="must have"):
        np.linalg.solve(cupy.eye(2), cupy.ones((3, 2, 1)))


def test_a_singular_matrix_raises_only_on_request(cupy):
    singular = cupy.zeros((2, 2))
    assert not np.isfinite(np.linalg.inv(singular)).all()
    with sys.modules["cupyx"].errstate(linalg="raise"), pytest.raises(np.linalg.LinAlgError):
        np.linalg.inv(singular)


def test_reductions_stay_on_the_device(cupy):
    total = cupy.ones(3).sum()
    assert type(total) is cupy.ndarray and total.shape == ()
