"""chat.py and lora.py, on a tiny random Llama whose tokens are bytes."""

import io
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from dezero.models import Llama
from tests.models.tiny import SIZES, libraries

EXAMPLES = Path(__file__).parents[2] / "examples"
TEMPLATE = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}a:"


@pytest.fixture(scope="module")
def tokenizer():
    transformers, tokenizers = libraries()[1], pytest.importorskip("tokenizers")
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    core = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, chat_template=TEMPLATE)


@pytest.fixture
def run(tokenizer, tmp_path, monkeypatch, capsys):
    sizes = {"vocab_size": 256, "num_hidden_layers": 1, "max_position_embeddings": 64}
    Llama(SIZES | sizes).save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    monkeypatch.chdir(tmp_path)

    def run(script, *args, typed=""):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        runpy.run_path(str(EXAMPLES / script))["main"](["--model", "model", *map(str, args)])
        return capsys.readouterr()

    return run


def test_the_chat_speaks_as_the_adapter_was_taught(run, tmp_path):
    (tmp_path / "text").write_text("a:añb " * 60, "utf-16")
    options = ["--steps", "40", "--lr", "0.05", "--length", "24", "--layers", "*"]
    out = run("lora.py", "text", *options).out
    before, after = map(float, re.search(r"([\d.]+) before, ([\d.]+) after", out).groups())
    assert before > 4 and after < 1
    for extra in ([], ["--quantize", "int8"]):
        options = [
            "--adapter",
            "out/adapter.safetensors",
            "--temperature",
            "0",
            "--max-new-tokens",
            "9",
        ]
        assert "añb" in run("chat.py", *options, *extra, typed="hi\n").out


def test_the_chat_goes_on_past_its_context_and_a_line_that_is_too_long(run):
    typed = "hello\n" * 4 + "\n" + "x" * 99 + "\n/new\nhello\n/quit\nnever read\n"
    out, err = run("chat.py", "--max-new-tokens", 5, "--seed", 0, typed=typed)
    assert out.count("Model: ") == 5 and "has room for 59" in err


def test_a_character_of_several_tokens_is_printed_whole(tokenizer, capsys):
    def tokens():
        yield from np.array(tokenizer.encode("añ☃"))
        raise KeyboardInterrupt

    assert runpy.run_path(str(EXAMPLES / "chat.py"))["show_reply"](tokens(), tokenizer) == "añ☃"
    assert capsys.readouterr().out == "añ☃ [stopped]\n\n"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"", [], "the text has 0 tokens"),
        (b"caf\xe9 " * 50, [], "not UTF-8"),
        (b"abc " * 50, ["--layers", "q_proj"], "It has: query"),
        (b"abc " * 50, ["--steps", 1, "--lr", 1e-30], "did not fall"),
    ],
)
def test_bad_input_is_explained(run, tmp_path, content, options, message):
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        run("lora.py", "text", *options)
    assert not list(tmp_path.glob("out/*"))
