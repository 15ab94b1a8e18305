"""The quick modes of the examples for images."""

import json
import re

import numpy as np
import pytest

from dezero.models import ResNet
from examples import cnn, finetune, grad_cam
from tests.helpers import close


def test_cnn_learns(capsys):
    cnn.main(["--quick", "--epochs", "2"])
    assert float(re.findall(r"accuracy ([\d.]+)%", capsys.readouterr().out)[-1]) > 90


def test_finetune_lowers_the_loss_and_writes_weights_that_load(tmp_path, capsys):
    finetune.main(["--quick", "--epochs", "2", "--out", str(tmp_path)])
    first, last = map(float, re.findall(r"loss ([\d.]+)", capsys.readouterr().out))
    assert last < first
    assert json.loads((tmp_path / "classes.json").read_text()) == ["bar", "disc"]
    assert ResNet(18, n_classes=2).load_weights(tmp_path / "finetuned.safetensors") == []


def test_grad_cam_draws_its_picture(tmp_path, capsys):
    grad_cam.main(["--quick", "--classes", "7", "--out", str(tmp_path)])
    assert "class 7:" in capsys.readouterr().out
    assert (tmp_path / "grad_cam.png").read_bytes().startswith(b"\x89PNG")


def test_grad_cam_marks_only_the_evidence_for_the_class():
    model = ResNet(18, n_classes=2)
    model.fc6.W.data = np.array([[1.0, -1.0], [0.0, 2.0]])
    maps = np.array([[[[4.0, 2.0, 0.0]], [[0.0, 0.0, 1.0]]]])
    close(grad_cam.grad_cam(model, maps, 0), [[1, 0.5, 0]])
    close(grad_cam.grad_cam(model, maps, 1), [[0, 0, 1]])


@pytest.mark.parametrize(("example", "option"), [(cnn, ["--data"]), (finetune, []), (grad_cam, [])])
def test_a_missing_input_is_named(example, option, tmp_path):
    with pytest.raises(SystemExit, match="error: .*missing"):
        example.main([*option, str(tmp_path / "missing")])
