"""The character-level GPT, in its quick mode."""

import re
import runpy
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "examples" / "char_gpt.py"


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*args):
        monkeypatch.setattr("sys.argv", ["char_gpt.py", "--quick", *map(str, args)])
        runpy.run_path(str(SCRIPT), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_it_learns_the_default_text(run):
    before, after = map(float, re.search(r"([\d.]+) before, ([\d.]+) after", run()).groups())
    assert before > 4 and after < 3


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_continues_a_file(run, tmp_path, encoding):
    (tmp_path / "text").write_bytes(("añb c\r\n" * 50).encode(encoding))
    out = run("--text", tmp_path / "text", "--prompt", "añ", "--steps", 60)
    assert "añb c\nañb c\n" in out


def test_bad_input_is_explained(run, tmp_path, capsys):
    (tmp_path / "short").write_text("abc")
    for args, message in [
        (("--text", tmp_path / "short"), "the text has 3 characters"),
        (("--text", tmp_path / "absent"), "is not a file"),
        (("--prompt", "☃"), "characters that the text lacks"),
    ]:
        with pytest.raises(SystemExit):
            run(*args)
        assert message in capsys.readouterr().err
