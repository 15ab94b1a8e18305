"""Types for which native code has no arithmetic, and numbers that do not fit theirs."""

import numpy as np
import pytest

import dezero
from tests.compiler.twins import check


@pytest.mark.parametrize("dtype", ["float16", "complex64", "complex128", "longdouble", ">f8"])
def test_native_code_copies_any_dtype(dtype):
    def program(wrap):
        state = np.arange(60).reshape(3, 20).astype(dtype)

        @wrap
        def step(x):
            state[...] = state + x
            return x, x.T.reshape(-1), state[::2, 1::3]

        for i in range(3):
            yield step(np.arange(i, i + 60).reshape(3, 20).astype(dtype)), state

    check(program)


def test_a_changing_integer_does_not_wrap_around(replayed):
    add, x = dezero.compile(lambda x, n: x + n), np.zeros((), np.int8)
    assert [add(x, n) for n in range(5)] == list(range(5))
    with pytest.raises(OverflowError):
        add(x, 300)
