import runpy
import sys
from pathlib import Path

import pytest

Image = pytest.importorskip("PIL.Image")
SCRIPT = str(Path(__file__).parents[2] / "examples" / "image_classifier.py")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(*args):
        monkeypatch.setattr(sys, "argv", [SCRIPT, *map(str, args)])
        runpy.run_path(SCRIPT, run_name="__main__")
        return capsys.readouterr().out.splitlines()

    monkeypatch.chdir(tmp_path)
    return run


def paint(**colours):
    for name, colour in colours.items():
        Path("photos", name).mkdir(parents=True)
        for i, suffix in enumerate(["png", "JPG"]):
            Image.new("RGB", (20 + i, 30), colour).save(f"photos/{name}/{i}.{suffix}")


@pytest.mark.parametrize("loss", ["mse", "cross-entropy"])
def test_it_tells_new_circles_from_crosses(run, loss):
    lines = run("train", "--quick", "--hidden", 10, 10, "--loss", loss)
    losses = [float(line.split()[3]) for line in lines if line.startswith("epoch")]
    assert losses[-1] < losses[0] / 10
    assert [path.name for path in Path().rglob("*.*")] == ["classifier.npz"]
    run("draw", "new", "--count", 50, "--seed", 1)
    lines = run("predict", "out/classifier.npz", *Path("new").iterdir())
    assert sum(line[len("new/")] == line.split()[1] for line in lines) >= 95


def test_a_small_folder_and_a_broken_image(run, capsys):
    paint(rød="red", blå="blue", green="green")
    run("train", "photos", "--lr", 0.01, "--out", "colours")
    Path("broken.png").write_text("no image")
    with pytest.raises(SystemExit, match="1 of 2 images"):
        run("predict", "colours", "broken.png", "photos/rød/1.JPG")
    out, err = capsys.readouterr()
    assert out.startswith("photos/rød/1.JPG: rød 100.0%, ") and "blå 0.0%" in out
    assert "broken.png" in err


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["train", "nowhere"], "nowhere is not a folder"),
        (["train", "photos"], "only the class red"),
        (["train", "--out", "photos"], "is a folder"),
        (["predict", "photos/red/0.png", "photos/red/0.png"], "cannot read"),
    ],
)
def test_mistakes_are_named(run, args, message):
    paint(red="red")
    with pytest.raises(SystemExit, match=message):
        run(*args)
