import collections
import copy
import dataclasses
import pickle

import numpy as np
import pytest

from dezero import Dataset
from dezero import transforms as T
from dezero.dataloaders import DataLoader, SeqDataLoader
from dezero.datasets import ArrayDataset


def counting(n=7):
    return ArrayDataset(np.arange(n)[:, None] * 10.0, np.arange(n))


def labels(batches):
    return [t.tolist() for _, t in batches]


def test_lengths():
    assert labels(DataLoader(counting(), 3, shuffle=False)) == [[0, 1, 2], [3, 4, 5], [6]]
    assert len(DataLoader(counting(), 3)) == 3
    loader = DataLoader(counting(), 3, drop_last=True)
    assert len(loader) == len(list(loader)) == 2
    loader.max_iter = 1
    assert len(list(loader)) == 1
    assert list(DataLoader(counting(0), 3)) == []


def test_each_epoch_is_one_permutation_drawn_when_the_last_ends():
    loader, twin = DataLoader(counting(), 7), np.random.RandomState(0)
    order = twin.permutation(7)
    for _ in range(3):
        assert np.random.rand() == twin.rand()
        assert labels(loader) == [order.tolist()]
        order = twin.permutation(7)


@pytest.mark.parametrize("shuffle", [False, True])
def test_every_loop_is_a_whole_epoch(shuffle):
    loader = DataLoader(counting(), 2, shuffle)
    next(iter(loader))
    pairs = list(zip(loader, loader, strict=True))
    next(loader)
    nested = [batch for batch in loader if list(loader)]
    for epoch in (*zip(*pairs, strict=True), nested):
        assert sorted(np.concatenate(labels(epoch))) == list(range(7))


def test_next_needs_no_iter():
    loader = DataLoader(counting(3), 2, shuffle=False)
    assert labels([next(loader), loader.next()]) == [[0, 1], [2]]
    assert next(loader, None) is None
    assert labels([next(loader)]) == [[0, 1]]


def test_a_subclass_that_overrides_next_is_obeyed():
    class Negated(DataLoader):
        def __next__(self):
            x, t = super().__next__()
            return x, -t

    loader = Negated(counting(3), 2, shuffle=False)
    assert labels(loader) == labels(loader) == [[0, -1], [-2]]


@pytest.mark.parametrize("done", [1, 4])
def test_resuming_repeats_the_rest_and_the_next_epoch(done):
    loader = DataLoader(counting(), 2)
    batches = iter(loader)
    for _ in range(done):
        next(batches)
    state, generator = loader.get_state(), np.random.get_state()
    want = labels(batches) + labels(loader)
    resumed = DataLoader(counting(), 2)
    resumed.set_state(state)
    np.random.set_state(generator)
    assert labels(resumed) + labels(resumed) == want
    with pytest.raises(ValueError, match="no position"):
        DataLoader(counting(8), 2).set_state(state)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_keeps_its_place(clone):
    loader = DataLoader(counting(), 2)
    next(loader)
    assert labels([next(clone(loader))]) == labels([next(loader)])


def test_any_sequence_and_no_labels():
    x, t = next(DataLoader([([1, 2], "a"), ([3, 4], "b")], 2, shuffle=False))
    assert (x.tolist(), t.tolist()) == ([[1, 2], [3, 4]], ["a", "b"])
    for data in np.ones((2, 1)), [[1], [1]]:
        assert next(DataLoader(ArrayDataset(data), 2))[1] is None


class Centered(T.Flatten):
    def __call__(self, x):
        return x - x.mean()


@pytest.mark.parametrize(
    ("transform", "in_one_piece"),
    [
        (None, True),
        (T.Compose([T.Flatten(), T.ToFloat(), T.Normalize(0, 255)]), True),
        (T.Compose([T.ToArray(), T.Compose([T.Normalize([1, 2, 3], [4])])]), True),
        (T.RandomHorizontalFlip(), True),
        (T.Compose([T.ToFloat(), Centered()]), False),
        (np.transpose, False),
    ],
)
@pytest.mark.parametrize("target", [None, T.ToFloat(), T.Flatten(), lambda t: np.eye(5)[t]])
def test_batches_equal_the_items_stacked(transform, in_one_piece, target):
    images = np.random.randint(256, size=(5, 3, 2, 3), dtype=np.uint8)
    dataset = ArrayDataset(images, np.arange(5), transform, target)
    assert (T.batched(dataset.transform) is not None) == in_one_piece
    np.random.seed(1)
    batch = next(DataLoader(dataset, 3, shuffle=False))
    np.random.seed(1)
    for got, items in zip(batch, zip(*[dataset[i] for i in range(3)], strict=True), strict=True):
        np.testing.assert_array_equal(got, np.array(items), strict=True)
    assert not np.shares_memory(batch[0], images)


def test_a_datasets_own_getitem_is_used():
    class Squares(Dataset):
        def prepare(self):
            self.data = self.label = np.arange(3)

        def __getitem__(self, i):
            return i, i * i

    assert labels(DataLoader(Squares(), 3, shuffle=False)) == [[0, 1, 4]]


def test_samples_of_two_shapes_are_named():
    with pytest.raises(ValueError, match=r"item 0 has \(1,\) and item 1 has \(2,\)"):
        next(DataLoader([(np.ones(1), 0), (np.ones(2), 0)], 2, shuffle=False))


@pytest.mark.parametrize("size", [0, -2, 1.5, None])
def test_bad_batch_sizes(size):
    with pytest.raises(ValueError, match="batch_size"):
        DataLoader(counting(), size)


def test_sequence_loader():
    loader = SeqDataLoader(counting(), 3)
    assert labels(loader) == labels(loader) == [[0, 2, 4], [1, 3, 5], [2, 4, 6]]
    with pytest.raises(ValueError, match="too few"):
        SeqDataLoader(counting(), 8)


@pytest.mark.parametrize("data", [np.ones((4, 3)), (np.ones((4, 3)), np.ones(4))])
def test_arrays_are_not_taken_for_pairs(data):
    with pytest.raises(TypeError, match="ArrayDataset"):
        next(DataLoader(data, 2))


@dataclasses.dataclass
class Sample:
    ids: np.ndarray
    label: int


Named = collections.namedtuple("Named", "ids label")


@pytest.mark.parametrize(
    "make",
    [
        lambda ids, i: (ids, ids > 0, i),
        lambda ids, i: (ids,),
        lambda ids, i: {"ids": ids, "more": (ids, ids), "label": i, "absent": None},
        lambda ids, i: ((ids, ids > 0), {"label": i}),
        Sample,
        Named,
    ],
)
def test_a_batch_has_the_structure_of_an_item(make):
    ids = np.arange(6).reshape(2, 3)
    batch = next(DataLoader([make(ids[i], i) for i in range(2)], 2, shuffle=False))
    assert repr(batch) == repr(make(ids, np.arange(2)))


def test_like_parts_of_a_pair_are_one_array_as_in_the_book():
    x, t = next(DataLoader([((np.ones(3), np.ones(3)), (1, 2.5))] * 4, 4))
    assert (x.shape, t.shape) == ((4, 2, 3), (4, 2))


def test_fields_are_matched_by_key():
    batch = next(DataLoader([{"a": 1, "b": 2}, {"b": 4, "a": 3}], 2, shuffle=False))
    assert batch["a"].tolist() == [1, 3]
    for items in [{"a": 1}, {"a": 1, "b": 2}], [(1, 2), (1, 2, 3)], [(1, 2, 3), (1, 2)]:
        with pytest.raises(ValueError, match="item 0 "):
            next(DataLoader(items, 2, shuffle=False))


@pytest.mark.parametrize(("failures", "label"), [(1, 0), (2, 1)])
def test_a_batch_that_fails_is_tried_once_more(failures, label):
    errors = [OSError()] * failures

    def read(x):
        if errors:
            raise errors.pop()
        return x

    loader = DataLoader(ArrayDataset(np.arange(3), np.arange(3), read), 1, shuffle=False)
    for _ in range(failures):
        with pytest.raises(OSError):
            next(loader)
    assert labels([next(loader)]) == [[label]]


def test_a_shuffled_table_is_read_by_position():
    series = pytest.importorskip("pandas").Series([5, 6], index=[1, 0])
    assert labels(DataLoader(ArrayDataset(np.ones(2), series), 2, shuffle=False)) == [[5, 6]]
