"""A pandas Series or DataFrame is a constant: it counts as the array of its values."""

import operator

import numpy as np
import pytest

import dezero
import dezero.functions as F
from dezero import Dual, Variable, grad, vmap
from tests.helpers import close

pd = pytest.importorskip("pandas")

X = np.array([0.7, 1.3, 2.9])
SERIES = pd.Series([1.0, 2, 4], index=[7, 3, 5])
FRAME = pd.DataFrame({"a": [1.5, 2, 3], "b": [True] * 3, "c": [3, 1, 2]})
OPERATORS = "add sub mul truediv pow mod floordiv lt ge eq"
CALLS = [
    *(getattr(operator, name) for name in OPERATORS.split()),
    *(np.add, np.maximum, np.hypot, np.heaviside, np.dot, np.outer, np.append, F.matmul),
    lambda a, b: np.where(a > 1, a, b),
]


def loss(x, f, table):
    return np.sum(np.sin(f(x, table) * x[0])) + np.sum(np.cos(f(table, x) * x[0]))


@pytest.mark.parametrize("table", [SERIES, SERIES.astype("Int64"), FRAME])
def test_on_either_side_of_operators_and_functions(table):
    for f in CALLS:
        close(grad(loss)(X, f, table), grad(loss)(X, f, np.asarray(table, float)))


def test_as_other_arguments():
    def fit(x, s):
        picked = x[s > 1].sum() + x @ s + F.mean_squared_error(x, s)
        return picked + np.average(x, weights=s) + np.interp(x, s, s**2).sum()

    close(grad(fit)(X, SERIES), grad(fit)(X, SERIES.to_numpy()))


def test_in_the_other_modes():
    def f(x):
        return np.sum((x < SERIES) * (FRAME - x) ** 2)

    close(vmap(grad(f))(X[None])[0], grad(f)(X))
    close(dezero.compile(grad(f))(X), grad(f)(X))
    close((SERIES * Dual(2.0)).dx, SERIES.to_numpy())


def test_the_result_is_a_variable():
    assert isinstance(SERIES - Variable(X), Variable)
    assert type(operator.lt(SERIES, Variable(X))) is np.ndarray


def test_what_pandas_keeps_to_itself_is_refused():
    with pytest.raises(TypeError, match=r"np\.dot\(frame, x\)"):
        FRAME @ Variable(X)
    with pytest.raises(TypeError, match="use numbers"):
        Variable(X) * FRAME.assign(b=list("xyz"))
