"""Under `compile`, the layers that follow a convolution become its epilogue."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero.codegen import backend
from dezero.codegen.passes import optimize
from dezero.models.resnet import _LAYOUTS, Block
from tests.kernels.compare import needs_native, randn

pytestmark = needs_native


@pytest.fixture
def steps(monkeypatch):
    """The names of the last compiled program's nodes that compute whole images."""
    names = []

    def watched(program):
        program = optimize(program)
        large = [n for n in program.nodes if n.outputs[0].size > 1000]
        names[:] = [node.primitive.name for node in large if node.primitive.kind != "view"]
        return program

    monkeypatch.setattr(backend, "optimize", watched)
    return names


def assert_same(compiled, function, *args):
    with dezero.test_mode(), dezero.no_grad(), np.errstate(invalid="ignore"):
        expected = function(*args).data
        for _ in range(3):
            assert_allclose(compiled(*args).data, expected, rtol=1e-4, atol=1e-4)


def test_a_residual_block_is_only_convolutions_and_sees_every_change_of_its_weights(steps):
    block, x = Block(16, (16, 32), 1, _LAYOUTS["timm"]), randn(np.float32, 2, 16, 16, 16)
    with dezero.no_grad():
        block(x)  # which moves the running statistics
    compiled = dezero.compile(block)
    assert_same(compiled, block, x)
    assert steps == ["conv2d_fused"] * 3
    for weight in block.conv1.W, block.conv4.W, block.bn2.gamma, block.bn1.avg_var:
        weight.data[3:5] += 0.5
        assert_same(compiled, block, x)
    block.conv2.W.data = block.conv2.W.data[::-1]
    assert_same(compiled, block, x)


ROWS, CHANNELS = randn(np.float32, 16, 1), randn(np.float32, 16, 1, 1)
AFTER = {  # what follows, and the steps that are left after the convolution
    "relu6": (lambda y, x: F.clip(y, 0.0, 6.0), []),
    "affine": (lambda y, x: (2.0 * y - CHANNELS) / (abs(CHANNELS) + 1) + x, []),
    "sum after relu": (lambda y, x: F.relu(y) + x, ["add"]),
    "scale after sum": (lambda y, x: (y + x) * CHANNELS, ["multiply"]),
    "reversed": (lambda y, x: CHANNELS - y, ["subtract"]),
    "along rows": (lambda y, x: y * ROWS, ["multiply"]),
    "other channels": (lambda y, x: y.reshape(2, 8, 32, 16) * CHANNELS[:8], ["multiply"]),
    "used twice": (lambda y, x: y + y, ["add"]),
    "crossed bounds": (lambda y, x: np.minimum(F.relu(y), -1.0), ["minimum"]),
    "lower bound": (lambda y, x: np.maximum(F.relu(y), -1.0), ["maximum"]),
}


@pytest.mark.parametrize("name", AFTER)
def test_only_what_an_epilogue_can_do_is_fused(name, steps):
    conv, (after, left) = L.Conv2d(16, 3, pad=1), AFTER[name]
    x = randn(np.float32, 2, 16, 16, 16)
    x[1, 0, 0, 0] = np.nan
    conv(x)
    conv.b.data[...] = randn(np.float32, 16)

    def function(x):
        return after(conv(x), x)

    assert_same(dezero.compile(function), function, x)
    assert steps[1:] == left
