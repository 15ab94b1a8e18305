"""Variable behaves as Python and NumPy users expect."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dezero import Variable


def test_operators_work_from_both_sides():
    a, x = np.array([[1.0, 2.0], [3.0, 4.0]]), Variable(np.array([2.0, 3.0]))
    for f in (lambda x: a @ x - x @ a, lambda x: 2**x / x**2, lambda x: abs(1 - x) * a % 5):
        assert isinstance(f(x), Variable)
        assert_allclose(f(x).data, f(x.data))


def test_python_numbers_stay_weakly_typed():
    x = Variable(np.ones(2, np.float32))
    assert (1 / (x * 2.5 + 1) ** 0.5 - 3).dtype == np.float32


def test_comparisons_give_boolean_arrays_and_hashing_is_by_identity():
    x, twin = Variable(np.array([1, 2])), Variable(np.array([1, 2]))
    assert type(x > 1) is np.ndarray and (x > 1).tolist() == [False, True]
    assert (x == twin).all() and len({x, twin}) == 2


def test_conversions():
    x = Variable(np.array(2.5))
    assert (float(x), int(x), x.item(), f"{x:.2f}", bool(x)) == (2.5, 2, 2.5, "2.50", True)
    assert not Variable(np.array([0])) and round(x / 3, 2) == 0.83
    with pytest.raises(ValueError, match="ambiguous"):
        bool(Variable(np.ones(2)))


def test_iteration_stays_in_the_graph():
    x = Variable(np.array([1.0, 2.0]))
    a, b = x
    (a * b).backward()
    assert x.grad.data.tolist() == [2, 1]


def test_repr():
    assert repr(Variable(np.eye(2, dtype=int))) == "variable([[1 0]\n          [0 1]])"
    assert repr(Variable(None)) == "variable(None)"


def test_detach_gives_a_constant():
    x = Variable(np.array(3.0))
    (x * x.detach()).backward()
    assert x.grad.data == 3


def test_adding_to_an_array_in_place_leaves_the_array_alone():
    total = original = np.zeros(2)
    total += Variable(np.ones(2))
    assert isinstance(total, Variable) and not original.any()


def test_assigning_a_variable_to_data_stores_its_array():
    x = Variable(np.array([1.0]))
    (x * x).backward()
    x.data -= 0.25 * x.grad
    assert type(x.data) is np.ndarray and x.data.tolist() == [0.5]


@pytest.mark.parametrize(
    ("drop", "message"),
    [
        (np.packbits, "numpy.packbits"),
        (np.asarray, "would drop"),
        (lambda x: np.array([x, x]), "would drop"),
        (lambda x: np.sin(x, out=np.empty(2)), "out="),
    ],
)
def test_nothing_drops_the_graph_silently(drop, message):
    with pytest.raises(TypeError, match=message):
        drop(Variable(np.ones(2)))


@pytest.mark.parametrize("data", [1.0, [1.0], "1", np.array(["a"])])
def test_only_numeric_arrays_are_held(data):
    with pytest.raises(TypeError, match="Variable holds|use numbers"):
        Variable(data)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_a_leaf(clone):
    twin = clone(Variable(np.array(3.0)) * 2)
    assert twin.data == 6 and twin.creator is None
