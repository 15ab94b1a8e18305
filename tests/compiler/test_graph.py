"""Graph and Spec."""

import tracemalloc

import numpy as np
import pytest

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero import Graph, Spec, Variable
from dezero.models import MLP
from tests.compiler.twins import batch, mlp
from tests.helpers import close

M = 10**6


def test_runs_any_number_of_times():
    graph = Graph(lambda x: x * x + x, Spec(()))
    for x in (3, 3.0, np.array(-1.0), Variable(np.array(5.0))):
        y, value = graph.forward(x), float(x)
        assert type(y) is np.ndarray and y == value * value + value
        assert graph.backward() == graph.backward(1) == (2 * value + 1,)
        assert graph.backward(2.0) == (4 * value + 2,)


def test_a_model_matches_eager_and_accumulates():
    def run(as_graph):
        np.random.seed(0)
        model = mlp(L.BatchNorm(), L.Dropout())

        def loss(x, t):
            return F.softmax_cross_entropy(model(x), t)

        graph = Graph(loss, Spec((6, 4)), Spec(6, int)) if as_graph else None
        for i in range(6):
            x, t = batch(i)
            with dezero.using_config("train", i < 4):
                y = graph.forward(x, t) if graph else loss(x := Variable(x), t)
            if graph:
                x[...] = 0  # the graph holds its own copy
                yield from (y, graph.backward()[0])
            else:
                y.backward()
                yield from (y.data, x.grad.data)
            yield from (p.data.copy() if p.grad is None else p.grad.data for p in model.params())
            if i == 2:
                graph.zero_grad() if graph else model.cleargrads()
            model.l0.W.data *= 0.9

    for got, wanted in zip(list(run(True)), list(run(False)), strict=True):
        close(got, wanted)


def test_several_results_and_an_unused_input():
    graph = Graph(lambda a, b, c: {"sum": a + b, "a": a}, Spec(2), Spec((), "f"), Spec(1))
    assert graph.outputs == {"sum": Spec(2), "a": Spec(2)}
    for _ in range(3):
        close(graph.forward([1, 2], 3, [0])["sum"], [4, 5])
        ga, gb, gc = graph.backward({"a": None, "sum": [2, 3]})
        assert (list(ga), gb, gb.dtype, list(gc)) == ([3, 4], 5, np.float32, [0])


@pytest.mark.parametrize(
    ("f", "shapes", "result"),
    [
        (lambda x, W: F.softmax(np.tanh(x @ W).T + 1).sum(0), [(M, M), (M, M)], (M,)),
        (lambda x: np.cumsum(np.sort(x), 1)[::2, None, 5], [(M, M)], (M // 2, 1)),
        (lambda x: np.linalg.solve(x, np.linalg.inv(x)) * np.linalg.det(x), [(M, M)], (M, M)),
        (lambda x: np.einsum("ij,kj->ik", x, np.tril(x)), [(M, M)], (M, M)),
        (lambda x: F.dropout(F.layer_norm(x)) + np.eye(M), [(M, M)], (M, M)),
        (lambda x: F.softmax_cross_entropy(x, x.data.argmax(1)), [(M, M)], ()),
        (lambda q: F.scaled_dot_product_attention(q, q, q), [(2, M, 8)], (2, M, 8)),
        (lambda x, W: F.pooling(F.conv2d(x, W, pad=1), 2, 2), [(2, 3, M, M), (8, 3, 3, 3)], None),
        (MLP([M, 10]), [(M, M)], (M, 10)),
    ],
)
def test_huge_shapes_cost_nothing(f, shapes, result):
    Graph(f, *map(Spec, shapes))  # which may import modules
    tracemalloc.start()
    try:
        graph = Graph(f, *map(Spec, shapes))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert graph.outputs.shape == ((2, 8, M // 2, M // 2) if result is None else result)
    assert peak < 2 * M  # a fourth of one row


@pytest.mark.parametrize(
    ("f", "name"),
    [
        (lambda a, b: a @ b, "matmul"),
        (lambda a, b: a + b, "add"),
        (lambda a, b: F.linear(a, b), "linear"),
        (lambda a, b: np.concatenate([a, b]), "concatenate"),
        (lambda a, b: a.reshape(b.shape), "reshape"),
        (lambda a, b: F.mean_squared_error(a, b), "mean_squared_error"),
    ],
)
def test_a_mismatch_names_the_operation_the_shapes_and_the_line(f, name):
    with pytest.raises(ValueError) as caught:
        Graph(f, Spec((3, 4)), Spec((5, 2)))
    for part in (name, "(3, 4)", "(5, 2)", __file__, f"line {f.__code__.co_firstlineno}"):
        assert part in str(caught.value)


def test_misuse():
    graph = Graph(np.sin, Spec(2, "float32"))
    for error, message, call in [
        (RuntimeError, "call forward first", graph.backward),
        (TypeError, "takes 1 inputs, not 0", graph.forward),
        (ValueError, r"shape \(3,\).*\(2,\)", lambda: graph.forward(np.ones(3))),
        (ValueError, "the seed has shape", lambda: graph.backward(graph.forward([1, 2])[:1])),
        (TypeError, "dtype float64", lambda: Graph(abs, Spec((), int)).forward(0.5)),
        (TypeError, "Spec", lambda: Graph(np.sin, (2, 3))),
        (TypeError, "tuple of integers", lambda: Spec(("N", 3))),
        (TypeError, "needs every length", lambda: Graph(abs, Spec((None, 3)))),
        (ValueError, "negative", lambda: Spec((-1, 3))),
        (dezero.CompileError, "bool", lambda: Graph(lambda x: x if x > 0 else -x, Spec())),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_draws_itself():
    dot = Graph(lambda x: np.sin(x).sum(0), Spec((M, 3), "float32")).to_dot()
    assert "Sin" in dot and "Sum" in dot and f"x0: ({M}, 3) float32" in dot
