import numpy as np
import pytest

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero import Spec, models
from examples.unet import UNet
from tests.export.compare import assert_agrees, onnx, operators, run
from tests.models.tiny import IDS, REAL, SIZES


def normal(*shape):
    return np.random.randn(*shape).astype(np.float32)


def shaken(model, *inputs):
    """With running statistics, and with biases and scales that are not 0 and 1."""
    model(*inputs)
    for param in model.params():
        if param.requires_grad and param.data is not None and param.ndim == 1:
            param.data = param.data + 0.1 * normal(*param.shape)
    return model


class Stepwise(dezero.Model):
    def __init__(self):
        self.lstm = L.LSTM(4)

    def forward(self, x):
        self.lstm.reset_state()
        return F.stack([self.lstm(x[:, t]) for t in range(x.shape[1])], axis=1)


VIT = SIZES | {"image_size": 8, "patch_size": 4}
MODELS = {
    "mlp": (lambda: models.MLP((11, 3), F.relu), [normal(3, 13)], "Gemm Relu"),
    "resnet": (
        lambda: models.ResNet(18, n_classes=5),
        [normal(3, 3, 32, 32)],
        "Conv BatchNormalization MaxPool Gemm",
    ),
    "gpt": (lambda: models.GPT(23, 9, 8, 2, 2, 0.5), [IDS], "LayerNormalization Softmax Gelu"),
    "llama": (
        lambda: models.Llama(SIZES | {"num_key_value_heads": 2}),
        [IDS, REAL],
        "RMSNormalization MatMul",
    ),
    "bert": (lambda: models.Bert(SIZES), [IDS, REAL.astype(int)], "LayerNormalization"),
    "vit": (lambda: models.ViT(VIT), [normal(2, 3, 8, 8)], "Conv LayerNormalization"),
    "unet": (lambda: UNet(3), [normal(2, 1, 13, 18)], "Conv MaxPool Resize Concat"),
    "stepwise lstm": (Stepwise, [normal(2, 3, 5)], "Gemm Sigmoid"),
    "deconv": (
        lambda: models.Sequential(L.Deconv2d(4, 3, stride=2, pad=1), L.GroupNorm(2), F.silu),
        [normal(2, 3, 4, 5)],
        "ConvTranspose LayerNormalization",
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model(name):
    make, inputs, named = MODELS[name]
    assert set(named.split()) <= set(operators(shaken(make(), *inputs), *inputs))


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_whole_sequences_with_lengths(kind):
    x, lengths = normal(3, 5, 2), np.array([2, 5, 0])
    layer = shaken(getattr(L, f"{kind}Sequence")(4, num_layers=2, bidirectional=True), x)
    assert operators(lambda x, n: layer(x, lengths=n), x, lengths).count(kind) == 4


def test_int8_weights_stay_int8():
    model = models.MLP((8,))
    model(x := normal(2, 100))
    L.quantize(model, "int8")
    assert_agrees(exported := dezero.export_onnx(model, x), model, x)
    assert onnx.TensorProto.INT8 in [W.data_type for W in exported.graph.initializer]


@pytest.mark.parametrize("dtype", ["float64", "float16"])
def test_other_dtypes(dtype):
    model = models.Sequential(L.Conv2d(2, 3), L.BatchNorm(), F.gelu, F.flatten, F.softmax)
    x = normal(2, 1, 4, 4)
    operators(shaken(model, x).astype(dtype), x.astype(dtype))


def written(x):
    y = x.copy()
    y[1:, ::2] = 7
    y[:, [2, 0]] = x[:, :2]
    return y


def counted(x):
    return dezero.while_loop(lambda c: c.sum() < 50, lambda c: c * 2, abs(x) + 1)


FUNCTIONS = {
    "mean over the batch": lambda x: x - x.mean(axis=0),
    "flat": lambda x: x.reshape(-1)[::-1],
    "pairs": lambda x: (x[:, None] - x[None]).reshape(-1, 4),
    "ends": lambda x: (x[1:], x[:-1], x[-1], x[::-1, 1]),
    "arange": lambda x: x[np.arange(len(x)), x.argmax(axis=1)],
    "made from the size": lambda x: np.concatenate([np.ones((len(x), 2), "f"), x * len(x)], 1),
    "indices apart": lambda x: x.reshape(-1, 2, 1, 2)[:, [0, 1, 1], None, :, [1, 0, 1]],
    "indices together": lambda x: x.reshape(-1, 2, 2)[..., [[0], [1]], [1, 0, 1]],
    "written": written,
    "numpy": lambda x: (np.tile(x, 2), np.repeat(x, 2, 0), np.pad(x, 1), np.sort(x), np.tril(x)),
    "booleans": lambda x: (
        ((x > 0) & ~(x > 1)).any(1),
        (x > 0).sum(),
        np.where(x > 0, x < 1, False),
    ),
    "integers": lambda x: ((x * 9).astype(int) // 2, (x * 9).astype(np.int8) % -3),
    "scan": lambda x: dezero.scan(lambda c, v: (c * 0.5 + v, c * v), x[:, 0], x.T, reverse=True),
    "cond": lambda x: dezero.cond(x[0, 0] > x.mean(), F.sin, F.exp, x),
    "while": counted,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_with_an_open_batch(name):
    operators(FUNCTIONS[name], normal(5, 4))


def test_names_keywords_and_a_file(tmp_path):
    model = models.MLP((3,))
    dezero.export_onnx(
        lambda x, scale=1: {"y": model(x) * scale, "x": x},
        Spec((None, 2), "f"),
        scale=Spec((), "f"),
        to_file=tmp_path / "m.onnx",
    )
    graph = onnx.load(tmp_path / "m.onnx").graph
    assert [x.name for x in (*graph.input, *graph.output)] == ["x", "scale", "y", "x_"]
    assert graph.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"


def test_large_weights_go_beside_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(dezero.export.model, "MAX_INLINE_BYTES", 100)
    model, x = models.MLP((50, 30)), normal(2, 40)
    with pytest.raises(ValueError, match="to_file"):
        dezero.export_onnx(model, x)
    dezero.export_onnx(model, x, to_file=tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").stat().st_size < 2000
    np.testing.assert_allclose(run(tmp_path / "m.onnx", x)[0], model(x).data, atol=1e-5)


def test_a_layers_state_is_left_as_it_was():
    lstm = L.LSTM(3)
    h = lstm(x := normal(2, 4))
    model = dezero.export_onnx(lambda x: lstm(x), x)
    assert lstm.h is h
    assert_agrees(model, lstm, x)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: np.linalg.inv(x.T @ x), r"inv has no ONNX form(.|\n)*np\.linalg\.inv"),
        (lambda x: x[:100], "depends on the batch size"),
        (lambda x: x[: len(x) // 2], r"no multiple(.|\n)*len\(x\) // 2"),
        (lambda x: x * np.random.rand(4), "is random"),
        (lambda x: x + dezero.random.normal((4,)), "normal has no ONNX form"),
        (lambda x: x if x.sum() > 0 else -x, "needs the values"),
    ],
)
def test_what_cannot_be_exported(f, message, tmp_path):
    with pytest.raises(dezero.CompileError, match=message):
        dezero.export_onnx(f, Spec((None, 4)), to_file=tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_mistakes_are_named():
    with pytest.raises(dezero.CompileError, match="is random"):
        dezero.export_onnx(lambda x: x * np.random.rand(), Spec(3))
    with pytest.raises(TypeError, match="to_file="):
        dezero.export_onnx(abs, Spec(3), "m.onnx")
    with pytest.raises(ValueError, match="only the batch"):
        dezero.export_onnx(abs, Spec((None, None)))
