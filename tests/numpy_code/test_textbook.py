import pytest

from tests.cases.case import normal
from tests.numpy_code import textbook
from tests.numpy_code.checks import in_second_order, like_numpy, under_compile, under_vmap

X = normal(4, 4)


@pytest.mark.parametrize("program", textbook.BRANCH_ON_VALUES + textbook.OTHERS)
def test_in_both_modes_and_in_second_order(program):
    assert like_numpy(program, X).any()
    in_second_order(program, X)


@pytest.mark.parametrize("program", (textbook.lu, *textbook.OTHERS))
def test_under_vmap(program):
    under_vmap(program, X)


@pytest.mark.parametrize("program", [textbook.lu, textbook.fdtd, textbook.n_body, textbook.thomas])
def test_compiled(program):
    under_compile(program, X)
