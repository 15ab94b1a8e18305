"""VGG16 and the ResNets. The reference for timm's layout is written here in PyTorch."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dezero
import dezero.functions as F
from dezero.models import VGG16, ResNet, ResNet50, ResNet101, ResNet152
from dezero.models.hub import Checkpoint

Image = pytest.importorskip("PIL.Image")
safetensors = pytest.importorskip("safetensors.numpy")


def tiny_weights(bottleneck, depths=(2, 1, 3, 1), classes=5):
    rng, arrays = np.random.default_rng(0), {}

    def add(conv, bn, out, channels, size):
        shape = (out, channels, size, size)
        arrays[f"{conv}.weight"] = rng.normal(0, (channels * size * size) ** -0.5, shape)
        for leaf, low in (("weight", 1), ("bias", 0), ("running_mean", -0.5), ("running_var", 0.5)):
            arrays[f"{bn}.{leaf}"] = rng.uniform(low, low + 0.5, out)
        arrays[f"{bn}.num_batches_tracked"] = np.array(7)
        return out

    channels = add("conv1", "bn1", 4, 3, 7)
    for stage, depth in enumerate(depths, 1):
        width = 3 + stage
        plan = [(width, 1), (width, 3), (2 * width, 1)] if bottleneck else [(width, 3)] * 2
        for block in range(depth):
            name, before = f"layer{stage}.{block}", channels
            for i, (out, size) in enumerate(plan, 1):
                channels = add(f"{name}.conv{i}", f"{name}.bn{i}", out, channels, size)
            if before != channels:
                add(f"{name}.downsample.0", f"{name}.downsample.1", channels, before, 1)
    arrays["fc.weight"] = rng.normal(0, 0.3, (classes, channels))
    arrays["fc.bias"] = rng.normal(size=classes)
    return {name: x.astype(np.float32) if x.ndim else x for name, x in arrays.items()}


def write(folder, arrays, **config):
    safetensors.save_file(arrays, folder / "model.safetensors")
    if config:
        (folder / "config.json").write_text(json.dumps(config))
    return folder


def reference(arrays, x):
    torch = pytest.importorskip("torch")
    nn, weights = torch.nn.functional, {name: torch.tensor(a) for name, a in arrays.items()}

    def unit(x, conv, bn, stride=1):
        W = weights[f"{conv}.weight"]
        rest = [weights[f"{bn}.{k}"] for k in ("running_mean", "running_var", "weight", "bias")]
        return nn.batch_norm(nn.conv2d(x, W, None, stride, W.shape[-1] // 2), *rest)

    x = nn.max_pool2d(unit(torch.tensor(x), "conv1", "bn1", 2).relu(), 3, 2, 1)
    blocks = {tuple(name.split(".")[:2]) for name in arrays if name.startswith("layer")}
    for stage, block in sorted(blocks, key=lambda block: (block[0], int(block[1]))):
        name, stride = f"{stage}.{block}.", 2 if block == "0" and stage != "layer1" else 1
        strides = (1, stride, 1) if name + "conv3.weight" in arrays else (stride, 1)
        h = x
        for i, s in enumerate(strides, 1):
            h = unit(h.relu() if i > 1 else h, f"{name}conv{i}", f"{name}bn{i}", s)
        if name + "downsample.0.weight" in arrays:
            x = unit(x, name + "downsample.0", name + "downsample.1", stride)
        x = (h + x).relu()
    return nn.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"]).numpy()


def predict(model, x):
    with dezero.test_mode(), dezero.no_grad():
        return model(x).data


def images(*shape):
    return np.random.randn(*shape).astype(np.float32)


@pytest.mark.parametrize("bottleneck", [False, True])
def test_from_a_folder_matches_pytorch(bottleneck, tmp_path):
    arrays, x = tiny_weights(bottleneck), images(2, 3, 45, 38)
    model = ResNet.from_pretrained(write(tmp_path, arrays, architecture="resnet18"))
    assert_allclose(predict(model, x), reference(arrays, x), rtol=1e-4, atol=1e-4)


@pytest.mark.published
@pytest.mark.parametrize("depth", [18, 50])
def test_published_weights_match_pytorch(depth):
    name, x = f"timm/resnet{depth}.a1_in1k", images(2, 3, 224, 224)
    model = ResNet.from_pretrained(name)
    arrays = safetensors.load_file(Checkpoint(name).find("model.safetensors"))
    assert_allclose(predict(model, x), reference(arrays, x), rtol=0, atol=1e-3)
    assert ResNet(depth, layout="timm").load_state_dict(model.state_dict()) == []


def test_loaded_weights_train_and_widen_from_half_precision(tmp_path):
    arrays = {name: x.astype(np.float16) for name, x in tiny_weights(False).items()}
    model = ResNet.from_pretrained(write(tmp_path, arrays))
    F.softmax_cross_entropy(model(images(3, 3, 32, 32)), np.arange(3)).backward()
    for name, param in model.named_params():
        assert param.dtype == np.float32 and param.data.flags.writeable
        assert (param.grad is None) == ("avg_" in name)


@pytest.mark.parametrize(
    "config",
    [
        {"architecture": "resnetblur18"},
        {"model_type": "gpt2"},
        {"architecture": "resnet18", "model_args": {"output_stride": 8}},
        {"architecture": "resnet18", "global_pool": "max"},
    ],
)
def test_other_architectures_are_refused(config, tmp_path):
    with pytest.raises(ValueError, match="not a plain ResNet"):
        ResNet.from_pretrained(write(tmp_path, tiny_weights(False), **config))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("fc.weight", None, "timm's layout"),
        ("layer3.1.bn2.running_var", None, "res4/b1/bn2/avg_var: in the model, but not stored"),
        ("layer3.1.conv1.weight", None, "stored, but not in the model"),
        ("layer1.0.se.fc1.weight", np.ones(3, np.float32), "se.fc1"),
        ("layer2.0.conv1.weight", np.ones((5, 2, 3, 3), np.float32), "res3/a/conv1/W"),
    ],
)
def test_weights_that_do_not_fit_are_named(name, value, message, tmp_path):
    arrays = {k: x for k, x in (tiny_weights(False) | {name: value}).items() if x is not None}
    with pytest.raises(ValueError, match=message):
        ResNet.from_pretrained(write(tmp_path, arrays))


@pytest.mark.parametrize(
    ("kind", "last"), [(ResNet50, "b5"), (ResNet101, "b22"), (ResNet152, "b35"), (ResNet, "b35")]
)
def test_the_books_resnets_have_its_names(kind, last):
    model = kind()
    names = set(model.state_dict())
    assert {"conv1/b", "bn1/avg_var", "res2/a/conv4/W", "res5/b2/bn3/gamma", "fc6/W"} <= names
    assert not {"res2/a/conv1/b", "res2/b1/conv4/W"} & names
    assert [name for name, _ in model.res4.named_members()][-1] == last
    assert (model.res3.a.conv1.stride, model.res3.a.conv2.stride) == (2, 1)


def test_the_books_resnet_does_not_pad_its_pool():
    model = ResNet50(n_classes=7)
    assert predict(model, images(1, 3, 32, 32)).shape == (1, 7)
    model.res2 = model.res3 = model.res4 = model.res5 = lambda x: x
    assert model.features(images(1, 3, 32, 32)).shape == (1, 64, 7, 7)


@pytest.mark.parametrize(
    ("args", "message"),
    [((20,), "one of"), ((18, True), "from_pretrained"), ((50, False, 10, "caffe"), "layout")],
)
def test_unknown_resnets_are_refused(args, message):
    with pytest.raises(ValueError, match=message):
        ResNet(*args)


def test_vgg16_has_the_books_layers_and_dropout():
    model = VGG16(n_classes=3)
    depths = enumerate((2, 2, 3, 3, 3), 1)
    expected = [f"conv{i}_{j + 1}" for i, n in depths for j in range(n)] + ["fc6", "fc7", "fc8"]
    assert [name for name, _ in model.named_members()] == expected
    model.fc7 = dezero.layers.Linear(32)
    x = images(1, 3, 32, 32)
    y = predict(model, x)
    assert y.shape == (1, 3) and model.fc6.W.shape == (512, 4096)
    assert np.array_equal(predict(model, x), y) and not np.array_equal(model(x).data, y)


@pytest.mark.parametrize(("kind", "name"), [(VGG16, "vgg16.npz"), (ResNet50, "resnet50.npz")])
def test_pretrained_reads_the_books_file_from_the_cache(kind, name, tmp_path, monkeypatch):
    monkeypatch.setenv("DEZERO_HOME", str(tmp_path))
    source = kind()
    *_, (last, layer) = source.named_members()
    layer.b.data = np.arange(1000, dtype=np.float32)
    source.save_weights(tmp_path / name)
    assert getattr(kind(pretrained=True), last).b.data[999] == 999


@pytest.mark.parametrize(("mode", "colour"), [("RGB", (10, 20, 30)), ("L", 20), ("I;16", 20 * 257)])
def test_preprocessing(mode, colour):
    image, rgb = Image.new(mode, (50, 31), colour), np.array(colour if mode == "RGB" else [20] * 3)
    x = VGG16.preprocess(image)
    assert x.shape == (3, 224, 224) and x.dtype == np.float32
    assert_allclose(x[:, 5, 5], rgb[::-1] - (103.939, 116.779, 123.68), rtol=1e-6)
    assert VGG16.preprocess(image, None, np.float64).shape == (3, 31, 50)
    assert np.array_equal(ResNet50().preprocess(image), x)
    x = ResNet(18).preprocess(image, 64)
    assert x.shape == (3, 64, 64) and x.dtype == np.float32
    expected = (rgb / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    assert_allclose(x, np.broadcast_to(expected[:, None, None], x.shape), rtol=1e-5)


def test_timms_preprocessing_takes_the_middle_of_a_long_image():
    image, model = Image.new("L", (100_000, 20)), ResNet(18)
    image.paste(255, (49_985, 0, 50_015, 20))
    white = model.preprocess(Image.new("L", (5, 5), 255))
    assert np.array_equal(model.preprocess(image), white)


def test_timms_preprocessing_follows_the_checkpoint(tmp_path):
    settings = {"input_size": [3, 16, 16], "crop_pct": 0.8, "interpolation": "bilinear"}
    settings |= {"mean": [0.5, 0.4, 0.3], "std": [0.1, 0.2, 0.3]}
    write(tmp_path, tiny_weights(False), architecture="resnet18", pretrained_cfg=settings)
    dezero.models.from_pretrained(tmp_path, n_classes=3).save_pretrained(tmp_path / "saved")
    model = dezero.models.from_pretrained(tmp_path / "saved")
    image = Image.fromarray(np.random.randint(256, size=(50, 100, 3), dtype=np.uint8))
    middle = np.asarray(image.resize((40, 20), Image.Resampling.BILINEAR))[2:18, 12:28]
    expected = (middle / 255 - settings["mean"]) / settings["std"]
    assert_allclose(model.preprocess(image), expected.transpose(2, 0, 1), atol=1e-5)
    assert predict(model, images(1, 3, 32, 32)).shape == (1, len(model.labels)) == (1, 3)
