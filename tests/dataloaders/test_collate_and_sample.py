import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dezero import DataLoader, PadCollate, WeightedSampler
from dezero.datasets import ArrayDataset, Subset, random_split

DATA = ArrayDataset(np.arange(10) * 10, np.arange(10))


def labels(dataset, **options):
    return [i for _, t in DataLoader(dataset, 3, shuffle=False, **options) for i in t.tolist()]


def test_padding_is_pytorchs():
    torch = pytest.importorskip("torch")
    rows = [np.random.randn(n, 2).astype(np.float32) for n in (2, 0, 3)]
    want = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, -1.5)
    assert_array_equal(PadCollate(-1.5)(rows), want.numpy(), strict=True)


def test_padding_a_dict():
    items = [{"ids": ids, "mask": np.ones(len(ids), bool), "label": 1} for ids in ([], [7, 8, 9])]
    batch = next(DataLoader(items, 2, False, collate=PadCollate({"ids": -1}, True, multiple=2)))
    assert batch["ids"].dtype == int
    assert {name: x.tolist() for name, x in batch.items()} == {
        "ids": [[-1] * 4, [7, 8, 9, -1]],
        "mask": [[False] * 4, [True, True, True, False]],
        "label": [1, 1],
        "lengths": [0, 3],
    }


@pytest.mark.parametrize(
    ("fill", "message"), [((0,), "fields"), ({"a": 0}, "fields"), (-1, "uint8, so has no -1")]
)
def test_a_fill_that_does_not_fit(fill, message):
    with pytest.raises(ValueError, match=message):
        PadCollate(fill)([(np.ones(2, np.uint8), 0)])


def test_a_collate_gets_the_items():
    assert list(DataLoader(DATA[:3], 2, False, collate=list)) == [[(0, 0), (10, 1)], [(20, 2)]]


def test_weights_give_frequencies():
    assert_allclose(np.bincount(list(WeightedSampler([1, 0, 3], 4000))), [1000, 0, 3000], 0.1)
    assert sorted(WeightedSampler([1, 0, 300], 2, replace=False)) == [0, 2]
    loader = DataLoader(DATA, 4, sampler=WeightedSampler(np.ones(10), 21))
    first, second = (np.concatenate([t for _, t in loader]) for _ in range(2))
    assert (len(loader), len(first)) == (6, 21) and (first != second).any()


def test_any_list_is_a_sampler():
    assert labels(DATA, sampler=[4, 4, -1, 0]) == [4, 4, 9, 0]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: WeightedSampler([0, 0]), ValueError, "not all 0"),
        (lambda: WeightedSampler([1, np.nan]), ValueError, "finite"),
        (lambda: WeightedSampler([1, 0], replace=False), ValueError, "only 1"),
        (lambda: labels(DATA, sampler=WeightedSampler([1, 2])), ValueError, "2 weights for 10"),
        (lambda: labels(DATA, sampler=iter([1])), TypeError, "each epoch"),
        (lambda: labels(DATA, sampler=[10]), IndexError, "no item 10"),
        (lambda: labels(DATA, workers=-1), ValueError, "workers"),
        (lambda: labels(DATA, collate=PadCollate), TypeError, r"PadCollate\(\)"),
        (lambda: DATA[[0.5]], TypeError, "integers"),
        (lambda: DATA[[True, False]], TypeError, "mask of 10"),
        (lambda: random_split(DATA, [5, 4]), ValueError, "add up"),
        (lambda: random_split(DATA, 0.8), ValueError, "a list"),
        (lambda: labels(ArrayDataset([1, 0], transform=lambda x: 1 / x)), Exception, "item 1"),
    ],
)
def test_mistakes_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_subsets():
    assert labels(DATA[2:8][::-2]) == [7, 5, 3] == labels(Subset(list(DATA), [7, 5, 3]))
    assert labels(DATA[DATA.label > 7]) == [8, 9] == DATA[[8, -1]].label.tolist()
    assert (DATA[1:][-1], DATA[1:3].data.tolist()) == ((90, 9), [10, 20])


@pytest.mark.parametrize("sizes", [[7, 3], [0.75, 0.25], [0.34, 0.33, 0.33], [0.1] * 10])
def test_a_split_has_each_item_once_and_pytorchs_sizes(sizes):
    parts = random_split(DATA, sizes, seed=1)
    order = [i for part in parts for i in labels(part)]
    assert order != sorted(order) == list(range(10))
    assert labels(random_split(DATA, sizes, seed=1)[0]) == labels(parts[0])
    theirs = pytest.importorskip("torch").utils.data.random_split(range(10), sizes)
    assert list(map(len, parts)) == list(map(len, theirs))
