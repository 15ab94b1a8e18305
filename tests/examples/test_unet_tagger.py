import re

from examples import tagger, unet


def test_the_unet_finds_the_shapes(capsys):
    unet.main(["--quick"])
    background, *shapes = map(float, re.findall(r"union ([\d.]+)%", capsys.readouterr().out))
    assert background > 90 and min(shapes) > 50


def test_the_tagger_uses_later_words(capsys):
    tagger.main(["--epochs", "2"])
    printed = capsys.readouterr().out
    assert float(re.findall(r"accuracy ([\d.]+)%", printed)[-1]) > 97
    assert "light/ADJ rains/NOUN fall/VERB" in printed and "light/NOUN rains/VERB" in printed
