"""The normalisations, dropout and embeddings: the book's conventions, and PyTorch."""

import numpy as np
import pytest
from numpy.random import randn
from numpy.testing import assert_allclose, assert_array_equal

import dezero
import dezero.functions as F
import dezero.layers as L
from tests.helpers import close, gradient, var
from tests.peers import assert_matches_torch

NORMS = [L.BatchNorm, L.LayerNorm, L.RMSNorm, lambda *size: L.GroupNorm(2, *size)]


@pytest.mark.parametrize("layout", ["small", "large", "large, channels last"])
def test_against_pytorch(layout):
    torch = pytest.importorskip("torch")
    peer, options = torch.nn.functional, {}
    x = randn(3, 4, 2, 5)
    if layout != "small":  # large enough for the tuned kernels
        x, options = randn(9, 20, 20, 12).astype("f"), {"second_order": False, "tolerance": 1e-4}
        x = x if layout == "large" else x.transpose(0, 3, 1, 2)
    channels, last = (randn(2, x.shape[axis]).astype(x.dtype) for axis in (1, -1))
    running = np.random.rand(2, x.shape[1]).astype(x.dtype)
    mean, var = map(torch.tensor, running)
    for train in (True, False):
        with dezero.using_config("train", train):
            assert_matches_torch(
                lambda *xs: F.batch_norm(*xs, *running),
                lambda x, *xs, train=train: peer.batch_norm(x, mean, var, *xs, train, 0.1, 2e-5),
                x,
                *channels,
                **options,
            )
        assert_allclose(running, [mean.numpy(), var.numpy()], rtol=1e-5)
    for ours, theirs, params in [
        (F.layer_norm, lambda x, g, b: peer.layer_norm(x, g.shape, g, b), last),
        (F.rms_norm, lambda x, g: peer.rms_norm(x, g.shape, g, 1e-6), last[:1]),
        (lambda x, *p: F.group_norm(x, 2, *p), lambda x, *p: peer.group_norm(x, 2, *p), channels),
    ]:
        assert_matches_torch(ours, theirs, x, *params, **options)


def test_embedding_against_pytorch():
    torch = pytest.importorskip("torch")
    for ids, size in [(np.array([[1, 0], [1, 3]]), 3), (np.random.randint(5, size=(20, 30)), 60)]:
        assert_matches_torch(
            lambda W, ids=ids: F.embed_id(ids, W),
            lambda W, ids=ids: torch.nn.functional.embedding(torch.tensor(ids), W),
            randn(6, size),
        )


def test_batch_norm_keeps_running_statistics_that_training_leaves_alone():
    layer = L.BatchNorm()
    optimizer = dezero.optimizers.SGD(1.0).setup(layer)
    layer(var([[1], [3]])).sum().backward()
    optimizer.update()
    assert list(layer.state_dict()) == ["gamma", "beta", "avg_mean", "avg_var"]
    close(layer.avg_mean, [0.2])
    close(layer.avg_var, [0.9 + 0.1 * 2])  # the unbiased variance
    with dezero.test_mode():
        x = var([[5]])
        y = layer(x)
    close(y, [[4.8 / np.sqrt(1.1 + 2e-5) - 2]])
    layer(var([[10], [90]]))  # a backward pass after this still uses the old statistics
    close(gradient(y, x), [[1 / np.sqrt(1.1 + 2e-5)]])


@pytest.mark.filterwarnings("ignore:BatchNorm")
def test_batch_norm_of_one_sample_and_of_none():
    layer = L.BatchNorm()
    assert layer(np.zeros((0, 1))).shape == (0, 1)
    close(layer.avg_var, [1])
    close(layer(var([[5]])), [[0]])
    close(layer.avg_var, [0.9])


@pytest.mark.parametrize("make", NORMS)
def test_types_and_lazy_sizes(make):
    x = np.random.randint(256, size=(3, 4))
    expected = make()(x.astype(float)).data
    for dtype, result in [("B", "d"), ("e", "e"), ("f", "f")]:  # 255² overflows float16
        y = make()(x.astype(dtype))
        assert y.dtype == result
        assert_allclose(y.data, expected, atol=2e-3)
    sized, lazy = make(4), make()
    assert sized.gamma.dtype == np.float32
    lazy.load_state_dict(sized.state_dict())
    assert_array_equal(lazy(x).data, sized(x).data)
    with pytest.raises(ValueError, match=r"Norm: .*\(3, 6\)"):
        sized(randn(3, 6))


def test_dropout_follows_the_books_random_numbers_and_scale():
    x, keep = var([1] * 100, int), np.random.RandomState(0).rand(100) > 0.75
    y = L.Dropout(0.75)(x)
    close(y, 4.0 * keep)
    close(gradient(y, x), 4.0 * keep)
    assert not F.dropout(x, 1).data.any()
    with dezero.test_mode():
        assert L.Dropout()(x) is x


def test_embedding_starts_from_the_books_random_numbers():
    layer = L.EmbedID(3, 2)
    close(layer(var([2, 0], int)), np.random.RandomState(0).randn(3, 2)[[2, 0]])


def test_bad_input_is_refused():
    for call, message in [
        (lambda: F.dropout(randn(2), -1), r"must lie in \[0, 1\]"),
        (lambda: L.Dropout(np.nan), r"must lie in \[0, 1\]"),
        (lambda: L.EmbedID(3, 2)([-1]), r"ids must lie in \[0, 2\]"),
        (lambda: L.EmbedID(3, 2)([3]), r"ids must lie in \[0, 2\]"),
        (lambda: L.GroupNorm(4, 6), "6 channels do not divide into 4 groups"),
        (lambda: L.BatchNorm()(randn(3)), r"\(N, channels, \.\.\.\)"),
        (lambda: F.layer_norm(randn(3), eps=-1), "eps must not be negative"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="ids must be integers"):
        F.embed_id([0.0], randn(3, 2))
