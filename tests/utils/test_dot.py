"""Computation graphs as DOT text and as pictures."""

import re
import shutil
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import dezero.functions as F
import dezero.layers as L
from dezero import Variable
from dezero.models import MLP, Sequential
from dezero.utils import get_dot_graph, plot_dot_graph
from dezero.utils.plot import MAX_NODES


def square(name="x"):
    x = Variable(np.array([1.0, 2.5]), name)
    return x * x


def chain(length):
    y = Variable(np.array(1.0))
    for _ in range(length):
        y = -y
    return y


def labels(text):
    return [label.strip('"') for label in re.findall(r'label=("[^"]*"|\w+)', text)]


def drawn_text(path):
    return [node.text for node in ElementTree.parse(path).findall(".//{*}text")]


@pytest.fixture
def renderer():
    if not shutil.which("dot"):
        pytest.importorskip("pygraphviz")


@pytest.fixture
def network():
    return Sequential(MLP((3, 2)), F.relu, L.Linear(1))


def test_nodes_and_edges_as_in_the_book():
    text = get_dot_graph(square())
    assert labels(text) == ["(2,) float64", "x: (2,) float64", "Mul"]
    assert text.count("color=orange") == 2 and text.count("color=lightblue shape=box") == 1
    assert re.findall(r"\w+ -> \w+", text) == ["v1 -> f0", "v1 -> f0", "f0 -> v0"]
    assert labels(get_dot_graph(square(), verbose=False)) == ["", "x", "Mul"]
    assert labels(get_dot_graph(Variable(None, "alone"))) == ["alone"]


def test_the_same_program_gives_the_same_text(network):
    ys = [network(np.ones((1, 2))) for _ in range(2)]
    assert get_dot_graph(ys[0], group=True) == get_dot_graph(ys[1], group=True)


def test_values_and_gradients():
    y = square()
    y.backward()
    shown = labels(get_dot_graph(y, verbose=False, values=True, grads=True))
    assert shown[:2] == ["data [1 6.25]", r"x\ndata [1 2.5]\ngrad [2 5]"]
    assert "data 0 to 99, mean 49.5" in get_dot_graph(Variable(np.arange(100)), values=True)


def test_layers_are_boxed_with_their_weights(network):
    text = get_dot_graph(network(Variable(np.ones((1, 2)), "x")), verbose=False, group=True)
    nesting = {
        (line.count("\t"), name) for line in text.splitlines() for name in labels(line) if name
    }
    assert nesting == {
        (1, "x"),
        *[(2, label) for label in ("Sequential", "ReLU")],
        *[(3, label) for label in ("l0: MLP", "Sigmoid", "l2: Linear", "Linear", "W", "b")],
        *[(4, label) for label in ("l0: Linear", "l1: Linear", "Linear", "W", "b")],
    }


def test_deeper_layers_fold_into_one_node_each(network):
    y = network(Variable(np.ones((1, 2)), "x"))
    text = get_dot_graph(y, verbose=False, depth=1)
    assert set(labels(text)) == {"", "x", "Sequential", "l0: MLP", "ReLU", "l2: Linear"}
    assert text.count("->") == 6
    assert get_dot_graph(y, depth=0).count("->") == 2


def test_weights_that_two_folded_calls_share_stay_visible():
    layer = L.Linear(2)
    text = get_dot_graph(layer(layer(np.ones((1, 2)))), verbose=False, depth=0)
    assert sorted(filter(None, labels(text))) == ["Linear", "Linear", "W", "b"]


@pytest.mark.parametrize(
    ("name", "start"),
    [("a b.png", b"\x89PNG"), ("g.SVG", b"<?xml"), ("new/g.pdf", b"%PDF"), ("g.dot", b"digraph")],
)
def test_the_suffix_picks_the_format_and_notebooks_show_it(renderer, tmp_path, name, start):
    picture = plot_dot_graph(square(), to_file=tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / name]
    assert picture._repr_png_() or "Mul" in picture._repr_svg_()


@pytest.mark.parametrize(
    "name",
    ['a"] x [label="b', "<b>bold</b>", "back\\slash\\N\\", "&amp; {a|b}:c", "温度 é", "node"],
)
def test_any_name_is_shown_as_it_is(renderer, tmp_path, name):
    model = Sequential()
    setattr(model, name, L.Linear(1))
    model.forward = getattr(model, name)
    plot_dot_graph(model(square(name)), False, tmp_path / "g.svg", group=True)
    assert {name, f"{name}: Linear"} <= set(drawn_text(tmp_path / "g.svg"))


def test_control_characters_and_very_long_names(renderer, tmp_path):
    plot_dot_graph(square("a\0\nb" + "c" * 100_000), False, tmp_path / "g.svg")
    assert "a\\x00" in drawn_text(tmp_path / "g.svg")


def test_a_model_draws_itself(renderer, tmp_path, network):
    network.plot(np.ones((1, 2)), to_file=tmp_path / "g.svg", depth=1)
    assert "l0: MLP" in drawn_text(tmp_path / "g.svg")


def test_pygraphviz_draws_without_the_dot_program(tmp_path, monkeypatch):
    pytest.importorskip("pygraphviz")
    monkeypatch.setenv("PATH", str(tmp_path))
    plot_dot_graph(square(), to_file=tmp_path / "g.svg")
    assert "Mul" in drawn_text(tmp_path / "g.svg")


def test_without_a_renderer_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(RuntimeError, match="apt install graphviz.*'viz'"):
        plot_dot_graph(square(), to_file=tmp_path / "g.png")
    plot_dot_graph(square(), to_file=tmp_path / "g.dot")
    assert [path.name for path in tmp_path.iterdir()] == ["g.dot"]


def test_a_large_graph_is_refused_as_a_picture_but_not_as_text(tmp_path):
    y = chain(MAX_NODES)
    with pytest.raises(ValueError, match="6,001 nodes.*3,000"):
        plot_dot_graph(y, to_file=tmp_path / "g.png")
    plot_dot_graph(y, to_file=tmp_path / "g.dot")
    assert (tmp_path / "g.dot").read_text().count("Neg") == MAX_NODES


def test_mistakes_are_named(tmp_path):
    with pytest.raises(ValueError, match="must end in .png"):
        plot_dot_graph(square(), to_file=tmp_path / "graph")
    with pytest.raises(TypeError, match="not from ndarray"):
        get_dot_graph(np.ones(2))
    with pytest.raises(ValueError, match="depth"):
        get_dot_graph(square(), depth=-1)
