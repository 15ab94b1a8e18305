import re

import numpy as np
import pytest

from examples import digits


def accuracy(capsys, *args):
    digits.main(list(map(str, args)))
    return float(re.search(r"images: ([\d.]+)%", capsys.readouterr().out)[1])


def test_it_learns_the_bundled_digits_and_draws(tmp_path, capsys):
    assert accuracy(capsys, "--out", tmp_path) > 96
    for picture in ("graph.png", "learning_curve.png"):
        assert (tmp_path / picture).read_bytes().startswith(b"\x89PNG")


def test_it_reads_idx_files(tmp_path, capsys):
    labels = np.arange(200, dtype=np.uint8) % 4
    images = 255 * np.eye(4, dtype=np.uint8)[labels].reshape(-1, 2, 2)
    for part in ("train", "t10k"):
        for name, array in [("images-idx3", images), ("labels-idx1", labels)]:
            header = np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes()
            (tmp_path / f"{part}-{name}-ubyte").write_bytes(header + array.tobytes())
    assert accuracy(capsys, "--data", tmp_path, "--out", tmp_path) == 100


def test_a_folder_without_data_is_named(tmp_path):
    with pytest.raises(SystemExit, match="train-images"):
        digits.main(["--data", str(tmp_path)])
