import numpy as np
import pytest
from numpy.testing import assert_allclose

import dezero
from dezero import Spec, trees

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def run(model, *inputs):
    """The outputs in ONNX Runtime, of a ModelProto or of a file."""
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    return session.run(None, {x.name: a for x, a in zip(session.get_inputs(), inputs, strict=True)})


def assert_agrees(model, f, *inputs):
    with dezero.no_grad(), dezero.test_mode():
        wanted = [dezero.cuda.as_numpy(y) for y in trees.leaves(f(*[x.copy() for x in inputs]))]
    for y, want in zip(run(model, *inputs), wanted, strict=True):
        assert (y.shape, y.dtype) == (want.shape, want.dtype)
        tolerance = 1e-2 if y.dtype == np.float16 else 1e-4
        assert_allclose(y, want, rtol=tolerance, atol=tolerance)


def operators(f, *inputs):
    """Export with the batch open, compare at two batch sizes, and list the operators."""
    model = dezero.export_onnx(f, *[Spec((None, *x.shape[1:]), x.dtype) for x in inputs])
    assert_agrees(model, f, *inputs)
    assert_agrees(model, f, *[x[:1] for x in inputs])
    return [node.op_type for node in model.graph.node]
