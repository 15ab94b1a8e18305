"""dezero.random: NumPy's draws, eagerly and under each transform."""

import numpy as np
import pytest

import dezero
from dezero import Variable, random
from tests.compiler.conftest import replayed  # noqa: F401
from tests.compiler.twins import check
from tests.helpers import close

ONES = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("ours", "numpys", "dtype"),
    [
        (lambda: random.normal(), lambda: np.random.normal(), "f8"),
        (lambda: random.normal((2, 3)), lambda: np.random.randn(2, 3), "f8"),
        (lambda: random.normal(1, 2, 3, "f4"), lambda: np.random.normal(1, 2, 3), "f4"),
        (lambda: random.normal(ONES, [1, 2, 3]), lambda: np.random.normal(ONES, [1, 2, 3]), "f4"),
        (lambda: random.uniform(-1, 3, like=ONES), lambda: np.random.uniform(-1, 3, (2, 3)), "f4"),
        (lambda: random.integers(9, size=5), lambda: np.random.randint(9, size=5), "i8"),
        (lambda: random.integers(-3, 3, 4, "i1"), lambda: np.random.randint(-3, 3, 4), "i1"),
    ],
)
def test_the_draws_are_numpys(ours, numpys, dtype):
    dezero.seed(1)
    got = ours()
    dezero.seed(1)
    assert got.dtype == dtype and got.shape == np.shape(numpys())
    dezero.seed(1)
    assert np.allclose(got, numpys(), atol=1e-6)


def noisy(mean, top=5):
    z = random.normal(mean, np.exp(mean)) * random.uniform(like=mean)
    return np.sum(z * z * random.integers(1, top, mean.shape))


@pytest.mark.parametrize("fast", ["0", "1"])
@pytest.mark.parametrize(
    "transform",
    [lambda f: f, dezero.grad, lambda f: dezero.vmap(f, (0, None))],
    ids=["plain", "grad", "vmap"],
)
def test_compiled_calls_draw_what_eager_ones_do(transform, fast, replayed, monkeypatch):  # noqa: F811
    monkeypatch.setenv("DEZERO_FAST", fast)

    def program(wrap):
        f = wrap(transform(noisy))
        for i in range(6):
            yield f(np.full((2, 3), i / 5), 5 + i)

    check(program, traces=2)


def test_gradients_reach_the_mean_and_the_scale():
    mean, scale = Variable(np.zeros(3)), Variable(np.array(2.0))
    z = random.normal(mean, scale)
    z.backward()
    close(mean.grad, np.ones(3))
    close(scale.grad, z.data.sum() / 2)


def test_each_example_gets_its_own_noise():
    draws = dezero.vmap(dezero.vmap(lambda x: random.normal(size=2)))(np.zeros((3, 4)))
    assert draws.shape == (3, 4, 2) and len(np.unique(draws)) == 24


@pytest.mark.parametrize("wrap", [lambda f: f, dezero.compile, dezero.vmap])
def test_a_checkpoint_draws_once(wrap, replayed):  # noqa: F811
    f = wrap(dezero.value_and_grad(dezero.checkpoint(lambda x: np.sum(x * random.normal(like=x)))))
    for _ in range(3):
        value, gradient = f(np.ones((2, 3)))
        close(np.sum(value), gradient.sum())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: random.normal(size=-1), "cannot draw shape"),
        (lambda: random.normal(ONES, size=2), "cannot draw shape"),
        (lambda: random.uniform(dtype=int), "must be a floating"),
        (lambda: random.integers(0), "is empty"),
        (lambda: random.integers(300, dtype="u1"), "does not fit"),
        (lambda: random.integers(2.5), "must be integers"),
    ],
)
def test_misuse(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
