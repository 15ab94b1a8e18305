import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dezero.functions as F
from dezero import Layer, Parameter
from dezero import optimizers as O
from dezero.models import MLP

ALL = [O.SGD, O.MomentumSGD, O.AdaGrad, O.RMSprop, O.AdaDelta, O.Adam, O.AdamW]


class BookMomentum(O.Optimizer):
    """A subclass as readers of the book write them."""

    def __init__(self, lr=0.01):
        super().__init__()
        self.lr, self.vs = lr, {}

    def update_one(self, param):
        v = self.vs.setdefault(id(param), np.zeros_like(param.data))
        v *= 0.9
        v += self.lr * param.grad.data
        param.data -= v


def holder(**arrays):
    layer = Layer()
    vars(layer).update({name: Parameter(np.array(x)) for name, x in arrays.items()})
    return layer


def descend(optimizer, grads, start):
    layer = holder(p=start)
    optimizer.setup(layer)
    for g in grads:
        layer.p.grad = g
        optimizer.update()
    return layer.p.data


def train(optimizer, steps):
    x = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)
    for _ in range(steps):
        optimizer.target.cleargrads()
        F.mean_squared_error(optimizer.target(x), x[:, :2]).backward()
        optimizer.update()
    return np.concatenate([p.data.ravel() for p in optimizer.target.params()])


@pytest.mark.parametrize(
    ("ours", "name", "settings"),
    [
        (O.SGD(0.1), "SGD", {"lr": 0.1}),
        (O.MomentumSGD(0.1, 0.8), "SGD", {"lr": 0.1, "momentum": 0.8}),
        (O.AdaGrad(0.1, 1e-3), "Adagrad", {"lr": 0.1, "eps": 1e-3}),
        (O.RMSprop(0.1, 0.9, 1e-3), "RMSprop", {"lr": 0.1, "alpha": 0.9, "eps": 1e-3}),
        (O.AdaDelta(0.8, 1e-3, 0.5), "Adadelta", {"rho": 0.8, "eps": 1e-3, "lr": 0.5}),
        (O.Adam(0.1, 0.8, 0.9, 0), "Adam", {"lr": 0.1, "betas": (0.8, 0.9), "eps": 0}),
        (O.AdamW(eps=0.1, weight_decay=2), "AdamW", {"eps": 0.1, "weight_decay": 2}),
        (O.AdamW(), "AdamW", {}),
        (O.RMSprop(), "RMSprop", {}),
    ],
)
def test_agrees_with_pytorch(ours, name, settings):
    torch = pytest.importorskip("torch")
    start, *grads = np.random.randn(21, 3, 4)
    p = torch.tensor(start, requires_grad=True)
    theirs = getattr(torch.optim, name)([p], **settings)
    for g in grads:
        p.grad = torch.tensor(g)
        theirs.step()
    assert_allclose(descend(ours, grads, start), p.detach().numpy(), rtol=1e-10)


def test_adam_adds_eps_before_the_bias_correction():
    expected = 1 - 0.1 * 0.001**0.5 / 0.1 * 0.2 / (0.004**0.5 + 0.5)
    assert_allclose(descend(O.Adam(0.1, eps=0.5), [2.0], 1.0), expected)


def test_momentum_keeps_the_rate_inside_its_velocity():
    optimizer = O.MomentumSGD(1, 0.5).set_schedule(O.StepDecay(1, 0.1))
    assert_allclose(descend(optimizer, [1.0, 1.0], 0.0), -1 - 0.6)


@pytest.mark.parametrize("make", ALL)
@pytest.mark.parametrize("shape", [(), (0, 2), (3,)])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_narrow_types_follow_float64(make, shape, dtype):
    start, grads = np.ones(shape), [np.full(shape, g) for g in (0, 2.0**-13, 300)]
    narrow = descend(make(), [g.astype(dtype) for g in grads], start.astype(dtype))
    assert (narrow.dtype, narrow.shape) == (dtype, shape)
    assert_allclose(narrow, descend(make(), grads, start), rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("make", [*ALL, BookMomentum])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_like_the_original(make, clone):
    optimizer = make().setup(MLP((4, 2))).set_schedule(O.WarmUp(4, O.CosineDecay(5)))
    for hook in (O.WeightDecay(0.1), O.ClipGrad(1), O.FreezeParam(optimizer.target.l0.b)):
        optimizer.add_hook(hook)
    train(optimizer, 3)
    twin = clone(optimizer)
    assert_array_equal(train(twin, 3), train(optimizer, 3))


def test_a_subclass_in_the_style_of_the_book():
    start, *grads = np.random.randn(5, 3)
    assert_allclose(descend(BookMomentum(), grads, start), descend(O.MomentumSGD(), grads, start))


def test_state_follows_a_new_dtype_and_restarts_for_a_new_shape():
    layer = holder(p=np.ones(2, np.float32))
    optimizer = O.Adam().setup(layer)
    for data, t in [(np.ones(2, np.float32), 1), (np.ones(2), 2), (np.ones(3), 1)]:
        layer.p.data, layer.p.grad = data, np.ones_like(data)
        optimizer.update()
        state = optimizer.state[layer.p]
        assert (state["t"], state["m"].dtype, state["v"].shape) == (t, data.dtype, data.shape)
        assert_allclose(layer.p.data, 0.999, rtol=1e-6)


def test_parameters_without_gradients_and_frozen_ones_stay():
    layer = holder(a=1.0, b=1.0, c=1.0)
    (layer.a * layer.b).backward()
    layer.b.requires_grad = False
    O.AdamW(0.5).setup(layer).update()
    assert [float(p) == 1 for p in layer.params()] == [False, True, True]


def test_read_only_weights_are_replaced():
    layer = holder(p=[1.0])
    layer.p.data.flags.writeable = False
    layer.p.grad = [1.0]
    O.SGD(0.25).setup(layer).update()
    assert layer.p.data == [0.75]


def test_backward_after_an_update_is_refused():
    layer = holder(p=2.0)
    y = layer.p * layer.p
    y.backward()
    O.SGD().setup(layer).update()
    with pytest.raises(RuntimeError, match="was changed"):
        y.backward()


def test_the_rate_of_adamw_has_two_names():
    optimizer = O.AdamW()
    optimizer.alpha *= 2
    assert optimizer.lr == optimizer.current_rate() == 0.002


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: O.SGD(-1), ValueError, "lr must be"),
        (lambda: O.SGD(np.nan), ValueError, "lr must be"),
        (lambda: O.Adam(beta2=1), ValueError, "beta2 must be in"),
        (lambda: O.SGD().update(), RuntimeError, "call setup"),
        (lambda: O.SGD().setup(3), TypeError, "Layer or a Model"),
        (lambda: O.SGD().add_hook(0.1), TypeError, "takes a function"),
        (lambda: setattr(O.Adam(), "lr", 0.1), AttributeError, "set alpha"),
        (lambda: descend(O.SGD(), [[1]], [1]), TypeError, "not floating"),
        (lambda: descend(O.SGD(), [[1.0]], [1.0, 2.0]), ValueError, "shape"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
