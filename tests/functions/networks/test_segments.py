import numpy as np
import pytest

import dezero
import dezero.functions as F
from dezero import Variable
from tests.cases.case import normal
from tests.helpers import close
from tests.peers import assert_matches_torch

every_function = pytest.mark.parametrize(
    "f", [F.segment_sum, F.segment_mean, F.segment_max, F.segment_softmax]
)


@pytest.mark.parametrize("shape", [(9,), (9, 2, 3), (300, 21)])
@pytest.mark.parametrize(
    ("ours", "reduce"), [(F.segment_sum, "sum"), (F.segment_mean, "mean"), (F.segment_max, "amax")]
)
def test_reductions_match_torch(ours, reduce, shape):
    torch = pytest.importorskip("torch")
    ids = np.random.choice([0, 1, 3, 4], shape[0])
    index = torch.tensor(ids).reshape(-1, *[1] * (len(shape) - 1)).expand(shape)
    assert_matches_torch(
        lambda x: ours(x, ids, 6),
        lambda x: x.new_zeros(6, *shape[1:]).scatter_reduce(
            0, index, x, reduce, include_self=False
        ),
        normal(*shape).round() + 0.5,  # with ties
    )


def test_softmax_matches_torch_however_far_apart_the_segments_lie():
    torch = pytest.importorskip("torch")
    ids = np.array([2, 0] * 3)
    assert_matches_torch(
        lambda x: F.segment_softmax(x, ids, 4),
        lambda x: torch.softmax(x.reshape(3, 2, 2), 0).reshape(6, 2),
        normal(6, 2) + 1e3 * (ids[:, None] - 1),
    )


@pytest.mark.parametrize("rows", [1, 2000])
def test_the_maximum_keeps_nan_and_infinity(rows):
    x = np.tile([np.nan, 1, -np.inf, 2, np.nan], rows)
    close(F.segment_max(x, [0, 0, 1, 3, 3] * rows, 4), [np.nan, -np.inf, 0, np.nan])


@every_function
def test_a_graph_without_edges(f):
    x = Variable(np.zeros((0, 2), np.float32))
    y = f(x, [], 3)
    y.backward()
    assert y.dtype == np.float32 and not y.data.any() and x.grad.shape == (0, 2)


def test_integers_and_half_precision():
    close(F.segment_sum(np.ones(3, bool), [0, 0, 1], 2), [2, 1])
    close(F.segment_mean(np.array([1, 2, -3]), [0, 0, 1], 2), [1.5, -3])
    close(F.segment_max(np.array([1, 2, -3]), [0, 0, 1], 3), [2, -3, 0])
    close(F.segment_mean(np.full(5000, 100, np.float16), np.zeros(5000, np.uint8), 1), [100])


@every_function
def test_each_example_and_each_compiled_call_may_have_its_own_ids(f):
    x, ids = normal(2, 4, 3), np.array([[0, 1, 1, 0], [2, 2, 2, 0]])
    gradient = dezero.grad(lambda x, ids: np.sin(f(x, ids, 3)).sum())
    batched, compiled = dezero.vmap(gradient)(x, ids), dezero.compile(gradient)
    for i in range(2):
        close(batched[i], np.asarray(gradient(x[i], ids[i])))
        close(compiled(x[i], ids[i]), np.asarray(gradient(x[i], ids[i])))


@every_function
@pytest.mark.parametrize(
    ("ids", "count", "message"),
    [
        ([0, 2], 2, r"ids must lie in \[0, 1\]"),
        ([0, -1], 2, r"ids must lie in \[0, 1\]"),
        ([0], 2, "one id for each row"),
        ([0.0, 1.0], 2, "integers"),
        ([0, 1], None, "number of segments"),
    ],
)
def test_bad_arguments_are_named(f, ids, count, message):
    with pytest.raises((ValueError, TypeError), match=message):
        f(np.ones((2, 3)), ids, count)


def test_many_rows_are_picked_as_numpy_picks_them():
    table, ids = normal(50, 70), np.random.randint(-50, 50, (80, 50), np.int32)
    table.flags.writeable = False
    assert np.array_equal(Variable(table)[ids].data, table[ids])
    with pytest.raises(IndexError):
        Variable(table)[ids + 1]
