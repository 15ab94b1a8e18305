import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def quick(tmp_path, monkeypatch, capsys):
    """Runs an example. Gives the numbers in its first line, and the pictures that it wrote."""

    def run(name, *packages):
        for package in packages:
            pytest.importorskip(package)
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, "--quick", "--out", str(tmp_path)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        numbers = re.findall(r"\d+\.?\d*", capsys.readouterr().out.splitlines()[0])
        return [*map(float, numbers)], {path.stem for path in tmp_path.glob("*.png")}

    return run


def test_the_vae_beats_the_mean_image(quick):
    (loss, baseline), pictures = quick("vae.py", "sklearn", "matplotlib")
    assert loss < baseline - 0.5
    assert pictures == {"vae_loss", "vae_reconstructions", "vae_samples"}


def test_the_gan_comes_near_the_real_images(quick):
    (before, after), pictures = quick("gan.py", "sklearn", "PIL")
    assert after < 0.7 * before
    assert pictures == {"gan_samples"}


def test_dqn_beats_random_play(quick):
    (_, mean_return), pictures = quick("dqn.py", "gymnasium", "matplotlib")
    assert mean_return > 50
    assert pictures == {"dqn_returns"}
