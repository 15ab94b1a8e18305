"""vmap, against loops."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dezero.functions as F
import dezero.layers as L
from dezero import Variable, grad, vmap
from dezero.ir.batched import Level
from dezero.models import MLP


def normal(*shape):
    return np.random.randn(*shape)


def loop(f, *xs):
    return np.stack([f(*example) for example in zip(*xs, strict=True)])


def written(x):
    y = np.zeros_like(x)
    y[0] = x[1]
    row = y[1]
    row += 2 * x[2]
    y[[2], [0]] = x.sum()
    first = total = x[0, 0]
    total += 1
    return y * first * total


@pytest.mark.parametrize(
    "f",
    [
        written,
        lambda x: np.sort(x, axis=0) + np.cumsum(x).reshape(3, 3) + x.argsort(),
        lambda x: np.linalg.solve(x, x[0]) + np.linalg.solve(np.eye(3), x[1]),
        lambda x: np.linalg.slogdet(x).logabsdet * np.linalg.svd(x, compute_uv=False),
        lambda x: abs(np.fft.fft(x)),
        lambda x: np.einsum("ij,kj->ik", x, x),
        lambda x: x[x.argmax(axis=0), np.arange(3)],
        lambda x: np.ones((2, 3)) @ x @ np.ones((4, 3, 2)),
        lambda x: np.divmod(x, 0.5)[1],
        lambda x: 7,
    ],
)
def test_plain_numpy(f):
    xs = normal(2, 4, 3, 3)
    assert_allclose(vmap(f)(xs[0]), loop(f, xs[0]))
    assert_allclose(vmap(vmap(f))(xs), loop(lambda x: loop(f, x), xs))


@pytest.mark.parametrize(
    "pick",
    [
        lambda x, i: x[i],
        lambda x, i: x[i[0]],
        lambda x, i: x[:, i],
        lambda x, i: x[..., i[0], None],
        lambda x, i: x[None, :, i, 1],
        lambda x, i: x[1, :, i],
        lambda x, i: x[i[:, None], ..., [0, 1, 1]],
        lambda x, i: x[..., i[:, None], i],
        lambda x, i: x[np.array([True, False, True]), i],
    ],
)
@pytest.mark.parametrize("shared", [False, True])
def test_indices_that_differ_between_examples(pick, shared):
    xs, indices = normal(4, 3, 5, 6), np.random.randint(-3, 3, (4, 2))
    x, in_axes = (xs[0], (None, 0)) if shared else (xs, 0)
    xs = [x] * 4 if shared else xs
    gradient = grad(lambda x, i: np.sum(np.sin(pick(x, i))))
    each = loop(gradient, xs, indices)
    assert_allclose(vmap(pick, in_axes)(x, indices), loop(pick, xs, indices))
    assert_allclose(vmap(gradient, in_axes)(x, indices), each)
    whole = grad(lambda x: np.sum(np.sin(vmap(pick, in_axes)(x, indices))))(x)
    assert_allclose(whole, each.sum(axis=0) if shared else each)


def test_axes_trees_and_keywords():
    a, b = normal(2, 4), normal(4, 2)

    def f(p, setting, *, shift):
        return {"sum": p["a"] + p["b"] + shift, "shared": p["c"], "setting": setting}

    in_axes, out_axes = (
        ({"a": -1, "b": 0, "c": None}, None),
        {"sum": 1, "shared": None, "setting": 0},
    )
    y = vmap(f, in_axes, out_axes)({"a": a, "b": b, "c": 5}, "text", shift=np.arange(4))
    assert_allclose(y.pop("sum"), a + b.T + np.arange(4))
    assert y == {"shared": 5, "setting": "text"}


def test_nested_levels_stay_apart():
    a, b = normal(2), normal(3)
    assert_allclose(vmap(lambda x: vmap(lambda y: x - y)(b))(a), a[:, None] - b)
    assert_allclose(vmap(lambda x: vmap(lambda y: x)(b))(a), np.repeat(a[:, None], 3, 1))


def test_results_are_plain_arrays_of_their_own_and_the_batch_may_be_empty():
    x = normal(3, 2)
    for y in vmap(lambda x, w, i: (x, w, F.relu(x), w.T * 2), (0, None, 0))(x, x, np.arange(3)):
        assert type(y) is np.ndarray and y.flags.writeable and not np.shares_memory(x, y)
    assert vmap(grad(lambda x: np.sum(x @ x.T)))(np.empty((0, 2, 3))).shape == (0, 2, 3)


@pytest.mark.parametrize("wrap", [Variable, np.array])
def test_the_graph_to_the_parameters_is_kept(wrap):
    model, x = MLP((4, 2)), normal(5, 3)
    np.sum(model(x) ** 2).backward()
    expected = [p.grad.data for p in model.params()]
    model.cleargrads()
    np.sum(vmap(model)(wrap(x)) ** 2).backward()
    for p, g in zip(model.params(), expected, strict=True):
        assert_allclose(p.grad.data, g, rtol=1e-5)


def test_per_example_gradients_of_a_model_take_no_loop(monkeypatch):
    model, x, t = MLP((10, 3), F.relu), normal(6, 2), np.arange(6) % 3
    model(x)
    gradient = grad(lambda m, x, t: F.softmax_cross_entropy(m(x[None]), t[None]))
    monkeypatch.delattr(Level, "loop")
    batched = vmap(gradient, (None, 0, 0))(model, x, t)
    for i in range(6):
        for p, q in zip(batched.params(), gradient(model, x[i], t[i]).params(), strict=True):
            assert_allclose(p.data[i], q.data, rtol=1e-5)
    with pytest.raises(ValueError, match="labels must lie in"):
        vmap(gradient, (None, 0, 0))(model, x, t + 1)


def test_an_ensemble_of_layers():
    layer = L.Linear(2, in_size=3)
    layer.W.data, layer.b.data, x = normal(4, 3, 2), normal(4, 2), normal(5, 3)
    assert_allclose(vmap(lambda m: m(x))(layer).data, x @ layer.W.data + layer.b.data[:, None])


def test_a_shared_layer_is_initialised_and_its_statistics_updated_as_in_a_loop():
    x, layers = normal(3, 5, 2), (L.BatchNorm(), L.BatchNorm())
    y = vmap(lambda layer, x: layer(x), (None, 0))(layers[0], x)
    assert_allclose(y.data, loop(lambda x: layers[1](x).data, x))
    assert_allclose(layers[0].avg_var.data, layers[1].avg_var.data)


def test_each_example_has_its_own_dropout_mask():
    assert len(np.unique(vmap(F.dropout)(np.ones((8, 50))), axis=0)) == 8


@pytest.mark.parametrize(
    "f",
    [
        lambda W, x, i: x @ W,
        lambda W, x, i: W @ x,
        lambda W, x, i: F.linear(x, W),
        lambda W, x, i: x[None] @ W,
        lambda W, x, i: W[i],
    ],
)
def test_the_gradient_of_shared_weights_is_not_formed_per_example(f):
    W, x, i = normal(100, 100), normal(200, 100), np.arange(200) % 100
    tracemalloc.start()
    grad(lambda W: np.sum(vmap(f, (None, 0, 0))(W, x, i)))(W)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * W.nbytes


def add_in_place(x):
    total = np.zeros(2)
    total += x


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: vmap(np.add)(x, x[:2]), r"one length, but have \[3, 2\]"),
        (lambda x: vmap(np.add, (0,))(x, x), "1 entries for 2"),
        (lambda x: vmap(np.add)(x, 1.0), "axis 0 of a float"),
        (lambda x: vmap(np.sin, 2)(x), r"axis 2 of an array of shape \(3, 2\)"),
        (lambda x: vmap(np.sin, None)(x), "at least one array"),
        (lambda x: vmap(np.sin, (0.5,))(x), "integer or None"),
        (lambda x: vmap(np.sin, 0, None)(x), "differs between examples"),
        (lambda x: vmap(np.sin, 0, 2)(x), "out_axes is 2"),
        (lambda x: vmap(lambda x: x if x[0] > 0 else -x)(x), "np.where"),
        (lambda x: vmap(lambda x: x[x > 0])(x), "different shapes"),
        (lambda x: vmap(lambda x: x @ np.ones(3))(x), r"\(2,\) and \(3,\) do not align"),
        (lambda x: vmap(add_in_place)(x), "total = total \\+ x"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(np.arange(6.0).reshape(3, 2))
