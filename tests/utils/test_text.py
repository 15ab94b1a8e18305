"""Names in any script are drawn as they are written."""

import unicodedata

import numpy as np
import pytest

import dezero
import dezero.layers as L
from dezero.training import History
from dezero.utils import get_dot_graph
from dezero.utils.text import aligned, width


@pytest.mark.parametrize("name", ["入力\u3000x", "a\xa0b", "می\u200cخواهم", "👩\u200d🔬"])
def test_graphs_keep_spaces_and_joiners(name):
    assert name in get_dot_graph(dezero.Variable(np.ones(1), name) + 1)


def test_columns_line_up():
    voiced = unicodedata.normalize("NFD", "が")
    rows = [("層", "1"), (voiced, "22"), ("abc", "3")]
    assert aligned(rows, "<>") == ["層    1", f"{voiced}   22", "abc   3"]


def test_summaries_and_profiles_line_up(capsys):
    class 二倍(dezero.Function):
        def forward(self, x):
            return 2 * x

    class 網(dezero.Model):
        def __init__(self):
            self.出力層 = L.Linear(2)

        def forward(self, x):
            return self.出力層(x)

    網().summary(dezero.Spec((1, 3)))
    with dezero.profile() as p:
        二倍()(np.ones(1))
    for lines in capsys.readouterr().out.splitlines(), p.table().splitlines()[:-1]:
        assert len(set(map(width, lines))) == 1


@pytest.mark.filterwarnings("error")
def test_a_plot_finds_a_font_for_each_letter(tmp_path):
    pytest.importorskip("matplotlib")
    name = "の"  # Of the fonts that come with matplotlib, the default lacks it and STIX has it.
    History({"epoch": [1], name: [0.5]}).plot(tmp_path / "history")
    assert (tmp_path / "history.png").exists()
    with pytest.warns(UserWarning, match="no font that matplotlib knows"):
        History({"epoch": [1], "\U000e0fff": [0.5]}).plot()
