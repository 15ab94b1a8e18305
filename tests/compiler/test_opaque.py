"""Rules and Functions that cannot be traced run on the host, between native stretches."""

import math

import numpy as np
import pytest

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero import Parameter, optimizers
from tests.compiler.twins import batch, check, mlp, state, training_step

pytestmark = pytest.mark.usefixtures("replayed")

X = np.array([-1.0, 0.5, 2.0])


def each(function, x):
    """As foreign code does, it needs real numbers."""
    return np.reshape([function(value) for value in np.ravel(x).tolist()], np.shape(x))


def slope(x):
    return each(lambda value: 2 / math.sqrt(math.pi) * math.exp(-value * value), x)


@dezero.custom_vjp
def by_pullback(x):
    return each(math.erf, x), lambda g: (np.asarray(g) * slope(x),)


@dezero.custom_jvp
def by_pushforward(x):
    return each(math.erf, x), lambda dx: dx * slope(x)


class Erf(dezero.Function):
    def forward(self, x):
        self.slope = slope(x)
        return each(math.erf, x)

    def backward(self, gy):
        return gy * self.slope


class OpaqueBackward(dezero.Function):
    def forward(self, x):
        return np.sin(x)

    def backward(self, gy):
        return gy * each(math.cos, self.inputs[0].data)


class Noisy(dezero.Function):
    def forward(self, x):
        self.noise = np.random.rand(*x.shape)
        return x * self.noise

    def backward(self, gy):
        return gy * self.noise


KINDS = {
    "custom_vjp": by_pullback,
    "custom_jvp": by_pushforward,
    "Function": lambda x: Erf()(x),
    "one Function object": Erf(),
    "backward alone": lambda x: OpaqueBackward()(x),
    "random": lambda x: Noisy()(x),
}


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("whole_step", [True, False])
def test_in_a_model_that_trains(name, whole_step):
    def program(wrap):
        model = mlp(KINDS[name], L.BatchNorm(), L.Dropout(), KINDS[name])
        step = training_step(model if whole_step else wrap(model), optimizers.Adam())
        step = wrap(step) if whole_step else step
        for i in range(6):
            yield step(*batch(i)), state(model)

    check(program, traces=1, rtol=1e-5)


def test_scipy_between_native_stretches(monkeypatch):
    monkeypatch.setenv("DEZERO_FAST", "1")
    sparse, linalg = map(pytest.importorskip, ("scipy.sparse", "scipy.sparse.linalg"))

    def program(wrap):
        S, calls = 3 * sparse.eye(3, format="csr"), []

        @dezero.custom_vjp
        def product(v):
            calls.append(1)
            return linalg.spsolve(S, v), lambda g: (linalg.spsolve(S.T, g),)

        f = wrap(dezero.grad(lambda x: np.sum(product(np.sin(product(x * 2))) ** 2)))
        for i in range(6):
            yield f(X + i), len(calls)
            S.data += 1

    check(program, traces=1)


@pytest.mark.parametrize("f", [by_pushforward, lambda x: Erf()(x)])
def test_forward_mode(f):
    def program(wrap):
        g = wrap(lambda x: dezero.jvp(lambda x: f(x * x) * x, (x,), (x + 1,)))
        for i in range(5):
            yield g(X + i)

    check(program, traces=1)


def test_trees_settings_closures_and_plain_arrays():
    def program(wrap):
        w, unused = Parameter(X.copy()), Parameter(X.copy())

        @wrap
        def step(x, k):
            shift = by_pullback(x * 2)

            @dezero.custom_vjp
            def rule(pair, *, power):
                y = each(math.erf, pair[0] + shift) * k**power
                result = {"y": y, "top": int(np.argmax(y)), "name": "erf"}
                return result, lambda g: ((g["y"] * slope(pair[0] + shift) * k**power, None),)

            result = rule((w * x, unused), power=2)
            F.sum(result["y"] ** 2).backward()
            return result["name"], np.take(x, result["top"])

        for i in range(7):
            yield step(X - i / 4, i + 0.5), w.grad, unused.grad

    check(program, traces=2)


def test_in_a_loop():
    def program(wrap):
        def loss(x):
            return dezero.scan(lambda h, _: (by_pullback(h * x), None), x, length=3)[0].sum()

        f = wrap(dezero.grad(loss))
        for i in range(5):
            yield f(X + i / 4)

    check(program, traces=1)


def test_a_second_derivative_runs_eagerly():
    class Exp(dezero.Function):
        def forward(self, x):
            return each(math.exp, x)

        def backward(self, gy):
            return gy * self.outputs[0]()

    f = dezero.compile(dezero.grad(dezero.grad(lambda x: Exp()(2 * x))))
    with pytest.warns(UserWarning, match="higher derivative of .*Exp"):
        assert [f(np.array(0.0)) for _ in range(5)] == [4] * 5


def test_a_shape_that_depends_on_the_data_raises():
    @dezero.custom_vjp
    def positive(x):
        return x[x > 0], lambda g: (None,)

    f = dezero.compile(lambda x: positive(x).sum())
    assert [f(X) for _ in range(4)] == [2.5] * 4
    with pytest.raises(dezero.CompileError, match="positive depends on the data"):
        f(-X)


def test_state_that_both_sides_use_is_never_stale():
    settings = {"scale": 1.0}

    class Scale(dezero.Function):
        def forward(self, x):
            return each(math.erf, x) * settings["scale"]

    class Count(dezero.Function):
        def forward(self, x):
            settings["scale"] += 1
            return each(math.erf, x)

    def writes_first(x):
        settings["scale"] += 1
        return Scale()(x)

    f = dezero.compile(writes_first)
    with pytest.warns(UserWarning, match="cannot see what the function has changed"):
        assert [f(np.array(9.0)).item() for _ in range(5)] == [2, 3, 4, 5, 6]
    f = dezero.compile(lambda x: Count()(x) * settings["scale"])
    with pytest.raises(dezero.CompileError, match="has changed something"):
        for _ in range(5):
            assert f(np.array(9.0)).item() == settings["scale"]
