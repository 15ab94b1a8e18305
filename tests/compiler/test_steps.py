"""Compiled training steps against eager ones."""

import math

import numpy as np
import pytest

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero import Parameter, Variable, optimizers
from tests.compiler.twins import batch, check, mlp, state, training_step

pytestmark = pytest.mark.usefixtures("replayed")


class BookMomentum(optimizers.Optimizer):
    def __init__(self):
        super().__init__()
        self.lr, self.vs = 0.1, {}

    def update_one(self, param):
        if id(param) not in self.vs:
            self.vs[id(param)] = dezero.cuda.get_array_module(param.data).zeros_like(param.data)
        v = self.vs[id(param)]
        v *= 0.9
        v -= self.lr * param.grad.data
        param.data += v


class Corrected(optimizers.Optimizer):
    """It rebinds its arrays, and passes its count to `math`."""

    def __init__(self):
        super().__init__()
        self.t, self.means = 0, {}

    def update(self):
        self.t += 1
        super().update()

    @property
    def lr(self):
        return 0.1 / math.sqrt(1 - math.pow(0.9, self.t))

    def update_one(self, param):
        self.means[param] = 0.9 * self.means.get(param, 0) + 0.1 * param.grad.data
        param.data = param.data - self.lr * self.means[param]


BUILT_IN = ["SGD", "MomentumSGD", "AdaGrad", "AdaDelta", "RMSprop", "Adam", "AdamW"]
KINDS = [*(getattr(optimizers, name) for name in BUILT_IN), BookMomentum, Corrected]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_optimizers_are_traced_once(kind, dtype):
    def program(wrap):
        model = mlp(dtype=dtype)
        step = wrap(training_step(model, kind()))
        for i in range(5):
            yield step(*batch(i, dtype=dtype)), state(model)

    check(program, traces=1, rtol=1e-4 if dtype == np.float32 else 1e-9)


@pytest.mark.parametrize("fast", ["0", "1"])
def test_everything_at_once(fast, monkeypatch):
    monkeypatch.setenv("DEZERO_FAST", fast)

    def program(wrap):
        model, optimizer = mlp(F.sin, L.BatchNorm(), L.Dropout(0.3)), optimizers.Adam(0.01)
        optimizer.add_hook(optimizers.WeightDecay(0.1))
        optimizer.add_hook(clip := optimizers.ClipGrad(0.5))
        optimizer.set_schedule(optimizers.WarmUp(3, then=optimizers.CosineDecay(9)))
        step = wrap(training_step(model, optimizer))
        for i in range(8):
            yield step(*batch(i)), state(model), optimizer.t, optimizer.lr
            optimizer.alpha *= 0.9
            clip.max_norm *= 0.8

    check(program, traces=1, rtol=1e-6)


def test_a_shorter_last_batch_and_test_mode():
    def program(wrap):
        model = mlp(L.BatchNorm(), L.Dropout())
        step, predict = wrap(training_step(model, optimizers.SGD())), wrap(model)
        for epoch in range(4):
            for rows in (6, 6, 2):
                yield step(*batch(epoch, rows))
            with dezero.test_mode(), dezero.no_grad():
                yield predict(batch(9)[0])
            yield predict(batch(9)[0]), state(model)

    check(program, traces=4)


def test_changes_to_the_model_between_calls(tmp_path):
    def program(wrap):
        model, optimizer = mlp(), optimizers.MomentumSGD()
        step = wrap(training_step(model, optimizer))

        def zero_in_place():
            model.l0.W.data[...] = 0.1

        def read_only():
            model.l0.W.data.flags.writeable = False

        changes = [
            lambda: model.save_weights(tmp_path / "w.npz"),
            lambda: model.load_weights(tmp_path / "w.npz"),
            lambda: setattr(model.l0.W, "data", np.full((5, 4), 0.2).T),
            zero_in_place,
            read_only,
            model.l0.freeze,
            model.l0.unfreeze,
            lambda: setattr(model, "l2", L.Linear(3, dtype=np.float64)),
            lambda: model.layers.insert(1, F.relu),
            lambda: optimizer.add_hook(optimizers.FreezeParam(model.l0)),
            model.cleargrads,
        ]
        for change in changes:
            for i in range(3):
                yield step(*batch(i)), state(model)
            change()

    check(program)


def test_a_hook_that_writes_in_place():
    def hook(params):
        norm = np.sqrt(sum((p.grad.data**2).sum() for p in params))
        for p in params:
            p.grad.data *= np.minimum(0.1 / norm, 1)
            p.grad.data[0] = 0

    def program(wrap):
        model, optimizer = mlp(), optimizers.SGD(0.5)
        optimizer.add_hook(hook)
        step = wrap(training_step(model, optimizer))
        for i in range(4):
            yield step(*batch(i)), state(model)

    check(program, traces=1)


def test_gradients_accumulate_until_they_are_cleared():
    def program(wrap):
        model = mlp()
        optimizer = optimizers.SGD(0.1).setup(model)
        accumulate = wrap(lambda x, t: F.softmax_cross_entropy(model(x), t).backward())
        for i in range(9):
            yield accumulate(*batch(i)), state(model)
            if i % 3 == 2:
                optimizer.update()
                model.cleargrads()

    check(program, traces=2)


def test_an_update_at_every_third_call():
    def program(wrap):
        model, calls = mlp(), 0
        optimizer = optimizers.Adam().setup(model)

        @wrap
        def step(x, t):
            nonlocal calls
            F.softmax_cross_entropy(model(x), t).backward()
            calls += 1
            if calls % 3 == 0:
                optimizer.update()
                model.cleargrads()

        for i in range(14):
            yield step(*batch(i)), state(model), calls

    check(program, traces=5)


@pytest.mark.parametrize("kind", [L.RNN, L.LSTM, L.GRU])
@pytest.mark.parametrize("truncated", [False, True])
def test_recurrent_layers(kind, truncated):
    def program(wrap):
        rnn = kind(3)
        optimizer = optimizers.SGD(0.1).setup(rnn)

        @wrap
        def step(xs):
            if not truncated:
                rnn.reset_state()
            loss = sum(F.sum(rnn(x) ** 2) for x in xs)
            rnn.cleargrads()
            loss.backward()
            loss.unchain_backward()
            rnn.h.unchain()
            optimizer.update()
            return loss

        for i in range(6):
            yield step(batch(i)[0].reshape(3, 2, 4)), state(rnn), rnn.h
            if i == 3:
                rnn.reset_state()

    check(program, traces=2, rtol=1e-4)


def test_a_recurrent_state_is_carried_between_calls():
    def program(wrap):
        lstm = L.LSTM(3)
        advance = wrap(lstm)
        with dezero.no_grad():
            for i in range(5):
                yield advance(batch(i)[0]), lstm.c

    check(program, traces=1)


def test_second_derivatives_of_a_users_function():
    class Cube(dezero.Function):
        def forward(self, x):
            self.positive = x > 0
            y = x**3
            y[~self.positive] = 0
            return y

        def backward(self, gy):
            return gy * 3 * self.inputs[0] ** 2 * self.positive

    def program(wrap):
        w = Parameter(np.array(0.7))

        @wrap
        def step(points):
            x = Variable(points)
            Cube()(w * x).backward(create_graph=True)
            loss = F.mean(x.grad**2)
            w.cleargrad()
            loss.backward()
            w.data -= 0.01 * w.grad.data
            return loss

        for i in range(4):
            yield step(batch(i)[0]), w, w.grad

    check(program, traces=1)


def _loss(model, x, t):
    return F.softmax_cross_entropy(model(x), t)


@pytest.mark.parametrize(
    "transform",
    [
        dezero.grad,
        dezero.value_and_grad,
        dezero.hessian,
        dezero.vmap,
        lambda f: dezero.vmap(dezero.grad(f)),
        lambda f: lambda x: dezero.jvp(f, (x,), (x,)),
        lambda f: dezero.grad(dezero.compile(f)),
    ],
)
def test_transforms(transform):
    def program(wrap):
        w = np.arange(4.0)
        f = wrap(transform(lambda x: np.sum(np.sin(x * w) ** 2)))
        for i in range(4):
            yield f(batch(i, rows=2)[0])
            w += 1

    check(program, traces=1)


def test_the_gradient_of_a_layer():
    def program(wrap):
        model, f = mlp(), wrap(dezero.grad(_loss))
        model(batch(0)[0])
        for i in range(4):
            yield [p.data for p in f(model, *batch(i)).params()]

    check(program, traces=1)


def test_a_checkpoint_around_dropout():
    def program(wrap):
        model = mlp(L.Dropout())
        forward = dezero.checkpoint(model)
        step = wrap(lambda x: forward(x).sum().backward())
        for i in range(4):
            yield step(batch(i)[0]), state(model)

    check(program, traces=1)


@pytest.mark.parametrize("fast", ["0", "1"])
def test_a_bad_label_raises_and_changes_nothing(fast, monkeypatch):
    monkeypatch.setenv("DEZERO_FAST", fast)

    def program(wrap):
        model, optimizer = mlp(), optimizers.Adam()
        step = wrap(training_step(model, optimizer))
        for i in range(5):
            x, t = batch(i)
            yield step(x, t)
            with pytest.raises(ValueError, match="labels must lie in"):
                step(x, t + 3)
            yield list(model.params()), optimizer.t

    check(program, traces=1)
