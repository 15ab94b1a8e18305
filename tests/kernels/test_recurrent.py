import numpy as np
import pytest

from dezero.kernels import recurrent
from dezero.kernels.dispatch import load_tuned
from tests.kernels.compare import assert_tuned_matches, both_widths, randn

pytestmark = pytest.mark.skipif(not load_tuned("cpu"), reason="needs the extra 'fast'")


@both_widths
@pytest.mark.parametrize(("rows", "width"), [(1, 1), (7, 5), (31, 101)])
@pytest.mark.parametrize("special", [0, np.nan, np.inf])
def test_the_cell_matches_its_reference(dtype, rows, width, special):
    c, gh, gc, *terms = randn(dtype, 15, rows, width)
    terms[1::3] = randn(dtype, 4, width)
    terms[0][-1, 0] = special
    kept = assert_tuned_matches(recurrent.lstm_cell_from_terms, c, *terms, ulps=8)[2:]
    assert_tuned_matches(recurrent.lstm_cell_backward, c, gh, gc, *kept, ulps=8)
