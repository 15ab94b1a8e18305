import numpy as np
import pytest
from numpy.testing import assert_allclose

from dezero.kernels import recurrent
from dezero.kernels.dispatch import load_tuned

pytestmark = pytest.mark.skipif(not load_tuned("cpu"), reason="needs the extra 'fast'")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("rows", "inputs", "width"), [(1, 1, 1), (7, 3, 5), (31, 19, 101)])
@pytest.mark.parametrize("special", [0, np.nan, np.inf])
def test_lstm_matches_its_reference(dtype, rows, inputs, width, special):
    def draw(*shape):
        return (np.random.randn(*shape) / 3).astype(dtype)

    x, (h, c, gh, gc) = draw(rows, 2 * inputs)[:, ::2], draw(4, rows, width)
    x[-1, 0] = special
    params = [draw(*shape) for shape in [(inputs, width), (width,), (width, width)] * 4]
    with np.errstate(invalid="ignore"):
        kept = recurrent.lstm.reference(x, h, c, *params)[2:]
        for kernel, args in [
            (recurrent.lstm, (x, h, c, *params)),
            (recurrent.lstm_backward, (x, h, c, gh, gc, *kept, *params[2::3])),
        ]:
            results = kernel.tuned["cpu"](*args)
            if results is NotImplemented:
                pytest.skip("this processor keeps the reference")
            for y, expected in zip(results, kernel.reference(*args), strict=True):
                assert y.dtype == dtype
                assert_allclose(y, expected, atol=200 * np.finfo(dtype).eps)
