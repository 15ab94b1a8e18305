"""Every row of the table of operations exports and agrees, or names what has no ONNX form."""

import re

import pytest

import dezero
from tests.cases import all_cases
from tests.export.compare import assert_agrees

NO_FORM = (
    "of complex numbers|eigh?|svd|cholesky|slogdet|det|inv|pinv|solve|qr|roots|call_scipy|cumprod"
    "|searchsorted|convolve|frexp|ldexp|copysign|heaviside|unfold|fold|uniform|normal"
)


@pytest.mark.parametrize("case", [c for c in all_cases() if " empty" not in c.name], ids=repr)
def test_a_row(case):
    def f(*xs):
        return case.f(*[dezero.Variable(x) if x.dtype.kind == "f" else x for x in xs])

    inputs = [x.astype("f") if x.dtype.kind == "f" else x for x in case.inputs]
    try:
        model = dezero.export_onnx(f, *inputs)
    except dezero.CompileError as error:
        assert re.search(rf" ({NO_FORM}) has no ONNX form\n  File .*tests", str(error)), error
    else:
        assert_agrees(model, f, *inputs)
