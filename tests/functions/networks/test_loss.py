import itertools
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dezero.functions as F
from dezero import Variable
from tests.cases.case import normal, uniform
from tests.peers import assert_matches_torch


def assert_like_torch(ours, theirs, x):
    torch = pytest.importorskip("torch")
    v, tensor = Variable(x), torch.tensor(x, requires_grad=True)
    loss, expected = ours(v), theirs(torch, tensor)
    loss.backward()
    expected.backward()
    assert_allclose(loss.item(), expected.item(), rtol=1e-10)
    assert_allclose(v.grad.data, tensor.grad.numpy(), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    ("ignored", "weighted", "smoothing"),
    list(itertools.product([None, -100, 2], [0, 1], [0, 0.2, 1])),
)
def test_cross_entropy_matches_torch(ignored, weighted, smoothing):
    t = np.array([0, 3, 2 if ignored is None else ignored, 1, 1])
    w = np.array([0.5, 2.0, 1.0, 0.0]) if weighted else None
    assert_like_torch(
        lambda x: F.softmax_cross_entropy(
            x, t, ignore_index=ignored, weight=w, label_smoothing=smoothing
        ),
        lambda torch, x: torch.nn.functional.cross_entropy(
            x,
            torch.tensor(t),
            torch.tensor(w) if weighted else None,
            ignore_index=ignored or -100,
            label_smoothing=smoothing,
        ),
        normal(5, 4),
    )


@pytest.mark.parametrize("name", ["l1_loss", "huber_loss"])
def test_regression_losses_match_torch(name):
    t = normal(5, 4, seed=1)
    assert_like_torch(
        lambda x: getattr(F, name)(x, t),
        lambda torch, x: getattr(torch.nn.functional, name)(x, torch.tensor(t)),
        normal(5, 4),
    )


def test_an_ignored_row_reaches_nothing():
    x = Variable(np.array([[1.0, 2.0], [np.nan, np.inf]]))
    loss = F.softmax_cross_entropy(x, [0, -1], ignore_index=-1, label_smoothing=0.1)
    loss.backward()
    assert np.isfinite(loss.item()) and x.grad.data[1].tolist() == [0, 0]


def test_all_rows_ignored_gives_zero():
    x = Variable(normal(2, 3))
    loss = F.softmax_cross_entropy(x, [7, 7], ignore_index=7)
    loss.backward()
    assert loss.item() == 0 and not x.grad.data.any()


@pytest.mark.parametrize("options", [{}, {"ignore_index": -1}])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extreme_logits(options, dtype):
    x = Variable(np.array([[1e4, -1e4, -np.inf], [-1e4, 1e4, 0]], dtype))
    loss = F.softmax_cross_entropy(x, [1, 1], **options)
    loss.backward()
    assert loss.item() == 1e4 and loss.dtype == dtype
    assert x.grad.data.tolist() == [[0.5, -0.5, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([0, 3], {}, r"labels must lie in \[0, 2\]"),
        ([0, -1], {}, r"labels must lie in \[0, 2\]"),
        ([0, -2], {"ignore_index": -1}, r"labels must lie in \[0, 2\]"),
        ([0, 1, 2], {}, "2 rows of scores"),
        ([0, 1], {"weight": [1, 2]}, "3 classes"),
        ([0, 1], {"label_smoothing": 1.5}, "label_smoothing"),
    ],
)
def test_bad_arguments_are_named(labels, options, message):
    with pytest.raises(ValueError, match=message):
        F.softmax_cross_entropy(Variable(normal(2, 3)), np.array(labels), **options)


def test_memory_is_linear_in_the_logits():
    x = Variable(np.zeros((2, 10_000), np.float32))
    tracemalloc.start()
    options = {"ignore_index": 1, "weight": np.ones(10_000), "label_smoothing": 0.1}
    F.softmax_cross_entropy(x, [0, 1], **options).backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * x.data.nbytes


LABELS = np.array([[1, 2, 0, 3, 3], [2, 0, 1, 1, 0]])
ONE_HOT = np.eye(4)[LABELS]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("y", "t", "share"),
    [
        ([[9.0], [9], [0.2], [-9]], [1, 0, 1, 0], 0.75),
        ([9.0, 9, 0.2, -9], [[1.0], [0], [1], [0]], 0.75),
        (2.0 * (LABELS > 1)[..., None] - 1, LABELS > 1, 1),
        (2.0 * (LABELS > 1)[:, None] - 1, LABELS > 1, 1),
        (ONE_HOT, LABELS, 1),
        (ONE_HOT, LABELS.ravel(), 1),
        (ONE_HOT.transpose(0, 2, 1), LABELS, 1),
        (ONE_HOT[0], LABELS[1, :, None], 0),
        (np.zeros((0, 3)), np.zeros(0, int), 0),
    ],
)
def test_accuracy_of_logits_sequences_and_images(y, t, share):
    assert F.accuracy(np.array(y), np.array(t)).item() == share


def test_accuracy_leaves_out_ignored_labels():
    assert F.accuracy(np.eye(3), np.array([0, -1, 1]), ignore_index=-1).item() == 0.5


@pytest.mark.parametrize(("t", "message"), [(ONE_HOT, "argmax"), (LABELS.T, r"shape \(5, 2\)")])
def test_accuracy_refuses_labels_of_another_shape(t, message):
    with pytest.raises(ValueError, match=message):
        F.accuracy(ONE_HOT, t)


@pytest.mark.parametrize(
    ("score", "y", "t", "cure"),
    [
        (F.accuracy, np.ones((2, 3, 3)), np.zeros((2, 3), int), "axis=-1"),
        (F.softmax_cross_entropy, np.ones((2, 3, 3)), np.zeros((2, 3), int), "axis=-1"),
        (F.softmax_cross_entropy, np.ones((2, 3, 4)), np.ones((2, 3, 4)), "axis=-1"),
        (F.accuracy, np.array([[0.2], [0.9]]), np.array([0, 1]), "y - 0.5"),
        (F.accuracy, np.eye(2), np.array([0, -100]), "ignore_index"),
        (F.softmax_cross_entropy, np.ones((2, 1)), np.zeros(2, int), "sigmoid_cross_entropy"),
        (F.softmax_cross_entropy, F.softmax(Variable(np.eye(2))), np.arange(2), "last softmax"),
        (F.sigmoid_cross_entropy, F.sigmoid(Variable(np.eye(2))), np.eye(2), "last sigmoid"),
        (F.mean_squared_error, np.ones((3, 2)), np.ones((3, 1)), "one shape"),
        (F.l1_loss, np.ones((3, 3)), np.arange(3), "one shape"),
        (F.sigmoid_cross_entropy, np.ones((3, 1)), np.ones((3, 2)), "one shape"),
    ],
)
def test_likely_mistakes_get_a_warning_with_the_cure(score, y, t, cure):
    with pytest.warns(UserWarning, match=cure):
        score(y, t)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(), (1,), (2,), (1, 2)])
def test_one_target_may_serve_all_samples(shape):
    assert F.mean_squared_error(np.ones((3, 2)), np.zeros(shape)).item() == 2


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("options", [{}, {"weight": uniform(1, 2, 4), "label_smoothing": 0.1}])
@pytest.mark.parametrize(("shape", "axis"), [((3, 4), 1), ((2, 5, 4), -1), ((2, 4, 3, 5), 1)])
def test_cross_entropy_along_an_axis_matches_torch(shape, axis, options, reduction):
    torch = pytest.importorskip("torch")
    tensors = {k: torch.tensor(v) if k == "weight" else v for k, v in options.items()}

    def ours(x, t, **more):
        return F.softmax_cross_entropy(x, t, axis=axis, reduction=reduction, **options, **more)

    def theirs(x, t, **more):
        t = t.movedim(axis, 1) if t.shape == x.shape else t
        loss = torch.nn.functional.cross_entropy
        return loss(x.movedim(axis, 1), t, reduction=reduction, **tensors, **more)

    x, t = normal(*shape), normal(*shape, seed=1).argmax(axis)
    for more in ({}, {"ignore_index": int(t.flat[0])}):
        assert_matches_torch(
            lambda x, more=more: ours(x, t, **more),
            lambda x, more=more: theirs(x, torch.tensor(t), **more),
            x,
        )
    assert_matches_torch(ours, theirs, x, F.softmax(normal(*shape, seed=1), axis).data)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (F.mean_squared_error, "mse_loss"),
        (F.l1_loss, "l1_loss"),
        (F.huber_loss, "huber_loss"),
        (F.sigmoid_cross_entropy, "binary_cross_entropy_with_logits"),
        (F.binary_cross_entropy, "binary_cross_entropy"),
    ],
)
def test_reductions_match_torch(ours, theirs, reduction):
    x, t = uniform(0.1, 0.9, 3, 4), uniform(0.1, 0.9, 3, 4, seed=1)
    torch = pytest.importorskip("torch")
    assert_matches_torch(
        lambda x: ours(x, t, reduction=reduction),
        lambda x: getattr(torch.nn.functional, theirs)(x, torch.tensor(t), reduction=reduction),
        x,
    )
    assert_allclose(ours(x, t, reduction="batchmean").data, ours(x, t, reduction="sum").data / 3)
    with pytest.raises(ValueError, match="reduction must be"):
        ours(x, t, reduction="average")


@pytest.mark.parametrize(
    ("t", "options", "message"),
    [
        (LABELS, {}, "pass axis=-1"),
        (LABELS.T, {"axis": -1}, r"need labels of shape \(2, 5\)"),
        (LABELS, {"axis": 3}, "out of bounds"),
        (ONE_HOT.astype(int), {"axis": -1}, "one-hot"),
        (ONE_HOT - 0.5, {"axis": -1}, "not logits"),
        (ONE_HOT, {"axis": -1, "ignore_index": 0}, "integer labels"),
    ],
)
def test_labels_that_do_not_fit_a_sequence_are_refused(t, options, message):
    with pytest.raises(ValueError, match=message):
        F.softmax_cross_entropy(ONE_HOT, t, **options)


def test_a_soft_label_of_zero_ignores_an_impossible_class():
    x = Variable(np.array([[0, 0, -np.inf]], np.float32))
    loss = F.softmax_cross_entropy(x, np.array([[0.5, 0.5, 0]]))
    loss.backward()
    assert loss.dtype == np.float32 and np.isclose(loss.item(), np.log(2)) and not x.grad.data.any()


@pytest.mark.filterwarnings("error")
def test_accuracy_takes_the_axis():
    t = np.array([[0, 0, 1]])
    assert F.accuracy(np.eye(3)[t], t, axis=-1).item() == 1
    assert F.accuracy(np.eye(3)[t], t, axis=1).item() == 1 / 3
