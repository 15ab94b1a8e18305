"""Taking nested objects apart and putting them together again."""

import collections
import dataclasses
import types

import numpy as np
import pytest

import dezero
import dezero.core.trees
from dezero import trees

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Pair:
    first: object
    second: object


class Batch(collections.UserDict):
    """Like a tokenizer's output, it holds more than its items."""

    def __init__(self, data=None, language="en"):
        super().__init__(data)
        self.language = language


def test_paths_follow_the_order_of_flatten():
    shared = [5]
    tree = {"a": (1, None, Point(2, 3)), 7: Pair(Batch({"ids": 4}), [shared, shared])}
    assert list(trees.paths(tree)) == [
        (("a", 0), 1),
        (("a", 2, 0), 2),
        (("a", 2, 1), 3),
        ((7, "first", "ids"), 4),
        ((7, "second", 0, 0), 5),
        ((7, "second", 1, 0), 5),
    ]
    assert trees.leaves(tree) == [1, 2, 3, 4, 5, 5]
    assert trees.unflatten(*reversed(trees.flatten(tree))) == tree


def test_a_layer_gives_the_names_of_its_weights():
    model = dezero.models.MLP((2, 3))
    assert [path for (path,), _ in trees.paths(model)] == list(model.state_dict())


@pytest.mark.parametrize(
    ("make", "result"),
    [
        (lambda items: Batch(items, "ja"), Batch),
        (collections.OrderedDict, collections.OrderedDict),
        (lambda items: collections.defaultdict(list, items), collections.defaultdict),
        (collections.Counter, collections.Counter),
        (types.MappingProxyType, dict),
        (lambda items: collections.ChainMap({}, items), dict),
    ],
)
def test_any_mapping_is_a_node(make, result):
    given = make({"b": 2.0, "a": 3.0})
    gradient = dezero.grad(lambda x: x["a"] * x["b"] ** 2)(given)
    assert type(gradient) is result and list(gradient.items()) == [("b", 12), ("a", 4)]
    assert dict(given) == {"b": 2, "a": 3}
    assert getattr(gradient, "language", "ja") == "ja"
    assert trees.align(trees.flatten(given)[1], {"a": 0, "b": 1}, "axes") == [1, 0]


def test_a_mapping_as_a_batch():
    batch = Batch({"x": np.arange(3.0), "y": np.ones(3)})
    add = lambda batch: batch["x"] + batch["y"]  # noqa: E731
    np.testing.assert_array_equal(dezero.vmap(add)(batch), [1, 2, 3])


def test_a_registered_class_with_named_children():
    class Box:
        def __init__(self, item):
            self.item = item

    assert not trees.is_node(Box(1))
    dezero.core.trees.register_tree(
        Box, lambda box: ([box.item], None), lambda _, items: Box(*items), lambda box: ["item"]
    )
    assert list(trees.paths([Box(1)])) == [((0, "item"), 1)]
    assert trees.map_leaves(lambda x: x + 1, Box(1)).item == 2


def test_a_mismatch_names_its_place():
    structure = trees.flatten({"p": Pair(1, (2, 3))})[1]
    with pytest.raises(ValueError, match=r"axes\['p'\].second must hold 2 items, not 1"):
        trees.align(structure, {"p": Pair(0, [0])}, "axes")


def test_arguments_nest_in_plain_containers_only():
    arguments = ([1, None], {"key": Point(2, 3)})
    assert trees.contents(arguments) == [1, None, Point(2, 3)]
    assert trees.replace_contents(arguments, str) == (["1", "None"], {"key": "Point(x=2, y=3)"})
