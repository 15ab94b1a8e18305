"""Whole programs, written as readers of the book write them."""

import copy

import numpy as np

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero import DataLoader, Function, Layer, Model, Parameter, optimizers, test_mode
from dezero.models import MLP
from tests.helpers import close


def test_the_spiral_prints_the_books_losses():
    x, t = dezero.datasets.get_spiral(train=True)
    model = MLP((10, 3))
    optimizer = optimizers.SGD(1.0).setup(model)
    printed = []
    for _ in range(4):
        index, total = np.random.permutation(300), 0
        for i in range(10):
            batch = index[i * 30 : (i + 1) * 30]
            loss = F.softmax_cross_entropy(model(x[batch]), t[batch])
            model.cleargrads()
            loss.backward()
            optimizer.update()
            total += float(loss.data) * 30
        printed.append(f"{total / 300:.2f}")
    assert printed == ["1.13", "1.05", "0.95", "0.92"]


class Swish(Function):
    def __init__(self, beta):  # no super().__init__()
        self.beta = beta

    def forward(self, *xs):
        xp = dezero.cuda.get_array_module(xs[0])
        self.gate = 1 / (1 + xp.exp(-self.beta * xs[0]))
        return xs[0] * self.gate

    def backward(self, gy):
        y = self.outputs[0]()
        return gy * (self.beta * y + self.gate * (1 - self.beta * y))


class Dense(Layer):
    def __init__(self, size):
        super().__init__()
        self.W = Parameter(None, name="W")
        self.b = Parameter(np.zeros(size), name="b")

    def forward(self, x):
        if self.W.data is None:
            self.W.data = np.random.randn(x.shape[1], len(self.b)) / x.shape[1] ** 0.5
        return x.dot(self.W) + self.b


class Net(Model):
    def __init__(self):
        super().__init__()
        self.activation, self.layers = Swish(2.0), []
        for i, size in enumerate((12, 12, 2)):
            setattr(self, f"dense{i}", Dense(size))
            self.layers.append(getattr(self, f"dense{i}"))

    def __call__(self, x):
        x = dezero.as_variable(x)
        for layer in self.layers[:-1]:
            x = F.dropout(self.activation(layer(x)), 0.05)
        return self.layers[-1](x)


class Nesterov(optimizers.Optimizer):
    def __init__(self, lr):
        super().__init__()
        self.lr, self.vs = lr, {}

    def update_one(self, param):
        v = self.vs.setdefault(id(param), np.zeros_like(param.data))
        v *= 0.9
        v -= self.lr * param.grad.data
        param.data += 0.9 * v - self.lr * param.grad.data


class Quadrants(dezero.Dataset):
    def prepare(self):
        self.data = np.random.randn(200, 2)
        self.label = (self.data.prod(axis=1) > 0).astype(int)


def test_a_program_that_defines_every_part_itself(tmp_path):
    assert dezero.utils.gradient_check(Swish(2.0), np.random.randn(3))
    model, loader = Net(), DataLoader(Quadrants(), 20)
    optimizer = Nesterov(0.05).setup(model)
    optimizer.add_hook(optimizers.WeightDecay(1e-4))
    for _ in range(15):
        for x, t in loader:
            loss = F.softmax_cross_entropy(model(x), t)
            model.cleargrads()
            loss.backward()
            optimizer.update()
        optimizer.lr *= 0.9
    model.save_weights(str(tmp_path / "net.npz"))
    restored = Net()
    restored.load_weights(str(tmp_path / "net.npz"))
    x, t = DataLoader(Quadrants(train=False), 200).next()
    with dezero.no_grad(), test_mode():
        close(restored(x), model(x).data)
        assert float(F.accuracy(restored(x), t).data) > 0.9


def test_truncated_backpropagation_through_a_running_loss():
    rnn, head = L.LSTM(8), L.Linear(1)
    model = dezero.models.Sequential(rnn, head)
    optimizer = optimizers.Adam(0.02).setup(model)
    loader, losses = dezero.SeqDataLoader(dezero.datasets.SinCurve(), batch_size=30), []
    for _ in range(6):
        rnn.reset_state()
        loss = 0
        for count, (x, t) in enumerate(loader, 1):
            loss += F.mean_squared_error(model(x), t)
            if count % 7 == 0:
                model.cleargrads()
                loss.backward()
                loss.unchain_backward()
                optimizer.update()
        losses.append(float(loss.data))
    assert losses[-1] < losses[0] / 5


def test_q_learning_with_a_copied_target_network():
    states, actions = np.eye(2).repeat(2, axis=0), np.array([0, 1, 0, 1])
    rewards = np.array([0.0, 0.0, 0.0, 1.0])  # an action leads to the state of its number
    q = MLP((2,))
    optimizer = optimizers.SGD(0.5).setup(q)
    q(states)
    for step in range(200):
        if step % 10 == 0:
            q_target = copy.deepcopy(q)
        best = q_target(np.eye(2)[actions]).max(axis=1)
        best.unchain()
        loss = F.mean_squared_error(q(states)[np.arange(4), actions], rewards + 0.5 * best)
        q.cleargrads()
        loss.backward()
        optimizer.update()
    close(q(np.eye(2)), [[0.5, 1], [0.5, 2]], atol=0.01)
