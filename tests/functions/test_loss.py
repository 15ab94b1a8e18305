import itertools
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dezero.functions as F
from dezero import Variable
from tests.cases.case import normal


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
