"""Gradients that flow back through a compiled call."""

import copy
import pickle

import numpy as np
import pytest

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero import Parameter, Variable, optimizers
from tests.compiler.twins import batch, check, mlp, state, training_step
from tests.helpers import close

pytestmark = pytest.mark.usefixtures("replayed")

X = np.array([-1.0, 0.5, 2.0])


@pytest.mark.parametrize("fast", ["0", "1"])
def test_a_compiled_model_trains(fast, monkeypatch):
    monkeypatch.setenv("DEZERO_FAST", fast)

    def program(wrap):
        model = wrap(mlp(F.sin, L.BatchNorm(), L.Dropout(0.3)))
        step = training_step(model, optimizers.MomentumSGD())
        for i in range(5):
            yield step(*batch(i)), state(model)

    check(program, traces=1, rtol=1e-6)


def test_a_compiled_model_runs_no_python_of_its_own():
    model = dezero.compile(mlp(F.sin))
    for i in range(5):
        loss = model(batch(i)[0])
        with dezero.profile() as profile:
            loss.backward()
    assert "CompiledCall" in str(profile) and "Linear" not in str(profile)


def test_a_compiled_layer_is_that_layer(tmp_path):
    plain, x = mlp(), batch(0)[0]
    model = dezero.compile(plain)
    y = [model(x) for _ in range(3)][-1].data
    assert isinstance(model, type(plain)) and list(model.params()) == list(plain.params())
    model.save_weights(tmp_path / "w.npz")
    (other := mlp()).load_weights(tmp_path / "w.npz")
    for twin in (other, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin.l0.W is not plain.l0.W
        for _ in range(3):
            close(twin(x), y)
    gradients = dezero.grad(lambda model: model(x).sum())(model)
    plain(x).backward()
    close(gradients.l0.W, plain.l0.W.grad.data)
    history = dezero.fit(model, batch(0), epochs=5, progress=False)
    assert history["loss"][-1] < history["loss"][0]


def test_a_compiled_part_inside_a_model():
    def program(wrap):
        model = mlp(wrap(lambda x: x * F.sigmoid(x)), wrap(L.Linear(5, dtype=np.float64)))
        step = training_step(model, optimizers.SGD())
        for i in range(4):
            yield step(*batch(i)), state(model)

    check(program, traces=2)


def test_calls_whose_backward_comes_later():
    """The buffer is refilled, the statistics and the masks move on, and a number changes."""

    def program(wrap):
        model, buffer = mlp(L.BatchNorm(), L.Dropout()), np.empty((6, 4))
        f = wrap(lambda x, k: model(np.sin(x)) ** 2 * k)
        for _ in range(2):
            ys = []
            for i in range(4):
                buffer[...] = batch(i)[0]
                ys.append(f(buffer, i + 0.5))
            sum(ys).backward()
            yield ys, state(model)

    check(program, traces=2)


def test_some_outputs_and_some_inputs():
    def program(wrap):
        f = wrap(lambda a, b: {"a": a, "sin": F.sin(a), "both": a * b, "sign": a.data > 0})
        for key in ["both", "both", "sin", "a", "both", "sin"]:
            a, b = Variable(X), Variable(X + 1)
            ys = f(a, b)
            ys[key].backward()
            yield ys, ys["a"] is a, a.grad, b.grad

    check(program, traces=1)


@pytest.mark.parametrize("x", [X, X.astype(np.float32), np.arange(3), np.array(0.5)])
def test_three_orders(x):
    def program(wrap):
        f = wrap(lambda x, k: x**4 * k + x * x)
        for k in range(4):
            y = f(v := Variable(x), k)
            for _ in range(3):
                v.cleargrad()
                y.backward(create_graph=True)
                yield (y := v.grad)

    check(program, traces=2, rtol=1e-6)


def test_complex_values():
    def program(wrap):
        f = wrap(lambda z: np.exp(z * z) * np.conj(z))
        for k in range(4):
            F.sum(abs(f(z := Variable(X + 1j * k)) + 1j)).backward()
            yield z.grad

    check(program, traces=1)


def test_a_penalty_that_is_made_with_backward_keeps_its_graph():
    def program(wrap):
        w = Parameter(X.copy())

        @wrap
        def penalty(points):
            F.sin(w * (x := Variable(points))).backward(create_graph=True)
            return x.grad**2

        for i in range(4):
            y = penalty(X + i)
            w.cleargrad()
            y.backward()
            yield y, w.grad

    check(program, traces=2)


def test_a_step_returns_constants_but_for_what_it_has_not_updated():
    generator, critic = Parameter(X.copy()), Parameter(X.copy())

    @dezero.compile
    def step(x):
        fake = generator * x
        loss = F.sum(score := critic * fake.detach())
        critic.cleargrad()
        loss.backward()
        critic.data -= 0.1 * critic.grad.data
        return loss, score, critic, fake

    for _ in range(4):
        *constants, fake = step(X)
        assert not any(y.requires_grad or y.creator for y in constants)
        generator.cleargrad()
        fake.backward()
        close(generator.grad, X)


def test_through_time_by_a_recurrent_state():
    def program(wrap):
        lstm = wrap(L.LSTM(3))
        for _ in range(2):
            lstm.reset_state()
            loss = sum(F.sum(lstm(batch(t)[0]) ** 2) for t in range(4))
            loss.backward()
            yield loss, state(lstm)

    check(program, traces=2, rtol=1e-4)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("inner", ["sqrt", "where"])
def test_an_unselected_nan_stays_out_across_the_edge(inner):
    def program(wrap):
        parts = {"sqrt": lambda x: np.sqrt(x), "where": lambda x, y: np.where(x.data > 0, y, 0)}
        parts[inner] = wrap(parts[inner])
        for _ in range(4):
            parts["where"](x := Variable(X), parts["sqrt"](x)).backward()
            yield x.grad

    check(program, traces=1)


def test_retain_grad_reaches_a_kept_activation():
    def program(wrap):
        model, seen = mlp(), {}
        model.l0.register_forward_hook(lambda layer, x, y: seen.update(y=y))
        model = wrap(model)
        for i in range(4):
            model(batch(i)[0]).backward(retain_grad=True)
            yield seen["y"].grad

    check(program, traces=1)


def test_an_update_before_backward_raises():
    w = Parameter(X.copy())
    f = dezero.compile(lambda x: F.sin(w * w * x))
    for i in range(5):
        y = f(X)
        if i % 2:
            y.backward()
            continue
        w.data *= 2
        with pytest.raises(RuntimeError, match="was changed since"):
            y.backward()


def test_a_function_without_backward_serves_for_inference():
    class Double(dezero.Function):
        def forward(self, x):
            return 2 * x

    f = dezero.compile(lambda x: Double()(x))
    ys = [f(Variable(X)) for _ in range(3)]
    close(ys[-1], 2 * X)
    assert f.cache.traces == 1
    with pytest.raises(NotImplementedError, match="Double defines no backward"):
        ys[-1].backward()
