import copy
import pickle
from collections import OrderedDict, namedtuple

import numpy as np
import pytest

import dezero.functions as F
import dezero.layers as L
from dezero import Function, Layer, Parameter, Variable, optimizers, using_config
from dezero.models import MLP, Sequential
from tests.helpers import close, holder, param, var

clones = pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])


def names(layer):
    named = list(layer.named_params())
    assert [id(p) for _, p in named] == [id(p) for p in layer.params()]
    return [name for name, _ in named]


def test_parameters_come_in_definition_order():
    letters = list("zebracounting")[:9]
    assert names(holder(**{letter: param(0) for letter in letters})) == letters


def test_containers_are_searched_at_any_depth():
    Pair = namedtuple("Pair", "first second")
    layer = holder(
        stack=[L.Linear(1, nobias=True), "text", [param(0)]],
        pair=Pair(var(0), param(0)),
        heads=OrderedDict(left={3: param(0)}),
        log=[*range(100), param(0)],
    )
    assert names(layer) == ["stack/0/W", "stack/2/0", "pair/1", "heads/left/3", "log/100"]


def test_changes_take_effect_at_once():
    layer = holder(linear=L.Linear(1, in_size=1), items=[], gone=param(0))
    layer.linear.b = None
    layer.items.append(param(0))
    del layer.gone
    layer.cleargrads()
    assert names(layer) == ["linear/W", "items/0"]
    layer.linear = new = L.Linear(2)
    assert next(layer.params()) is new.W


def test_a_tied_parameter_is_listed_and_updated_once():
    p = param([4])
    layer = holder(a=p, inner=holder(b=p), listed=[p])
    (p * 2).backward()
    optimizers.SGD(0.5).setup(layer).update()
    assert names(layer) == ["a"]
    close(p, [3])


def test_cycles_end():
    parent = holder(child=holder(p=param(1)), loop=[])
    parent.child.parent = parent
    parent.loop.append(parent.loop)
    assert names(parent) == list(parent.state_dict()) == ["child/p"]
    assert "parent: same as the whole" in repr(parent)


def test_attributes_may_take_the_names_of_our_own():
    layer = holder(members=[param(0)], inputs=3, outputs=L.Linear(1, nobias=True))
    layer.forward = lambda x: x
    layer(var(1))
    assert (names(layer), layer.inputs) == (["members/0", "outputs/W"], 3)


def test_any_arguments_and_any_result():
    class Echo(Layer):
        def forward(self, *args, **options):
            return {"args": args, **options}

    x, echo = var(1), Echo()
    assert echo(x, None, 3, "s", [1], k=2) == {"args": (x, None, 3, "s", [1]), "k": 2}
    assert echo() == {"args": ()}


def test_the_last_call_is_remembered_weakly():
    layer, x = L.Linear(2), var([[1]])
    y = F.tanh(layer(x))
    y.backward(retain_grad=True)
    assert layer.inputs[0]() is x
    close(layer.outputs[0]().grad, 1 - y.data**2)
    del y
    assert layer.outputs[0]() is None


def test_forward_can_be_called_directly():
    close(L.BatchNorm().forward(var([[2], [6]])), [[-1], [1]], rtol=1e-4)
    assert L.EmbedID(4, 3).forward(np.array([1, 2])).shape == (2, 3)


def test_repr():
    shared = L.Linear(40, in_size=30)
    model = holder(body=Sequential(shared, F.relu, L.BatchNorm(40)), again=shared, head=L.Linear(2))
    assert repr(model).splitlines() == [
        "Layer, 1,402 parameters (80 not trained) so far",
        "  body: Sequential, 1,400 parameters (80 not trained)",
        "    l0: Linear(W=(30, 40), b=(40,)), 1,240 parameters",
        "    l2: BatchNorm(gamma=(40,), beta=(40,), avg_mean=(40,), avg_var=(40,)), "
        "160 parameters (80 not trained)",
        "  again: same as body/l0",
        "  head: Linear(W=(?, 2), b=(2,)), 2 parameters so far",
    ]


def test_a_frozen_layer_passes_gradients_on_and_stays_put():
    model, x = MLP((3, 3, 1)), np.ones((2, 2))
    adam = optimizers.Adam().setup(model)

    def moved():
        model(x).backward()
        before = [layer.W.data.copy() for layer in model.layers]
        adam.update()
        return [(layer.W.data != W).any() for layer, W in zip(model.layers, before, strict=True)]

    model.l1.freeze()  # before its weights exist
    assert moved() == [True, False, True]
    model.unfreeze()
    assert moved() == [True, True, True]
    model.l0.freeze()  # with a gradient and momentum left over
    assert moved() == [False, True, True]
    assert model.l0.W.grad is None


@clones
def test_unfreeze_leaves_statistics_constant(clone):
    norm = clone(L.BatchNorm(2).freeze().freeze()).unfreeze()
    assert [p.requires_grad for p in norm.params()] == [True, True, False, False]


@clones
def test_a_used_model_and_its_optimizer_go_on_alike(clone):
    def step(model, adam):
        model.cleargrads()
        y = model(np.arange(6.0).reshape(3, 2))
        F.sum(y**3).backward()
        adam.update()
        return y.data

    model = Sequential(MLP((4, 2), F.tanh), L.BatchNorm())
    pair = model, optimizers.Adam(0.1).setup(model)
    step(*pair)
    twins = clone(pair)
    for _ in range(3):
        np.testing.assert_array_equal(step(*pair), step(*twins))


@clones
def test_copies_keep_ties_and_share_nothing(clone):
    layer = holder(a=param([1]))
    layer.b = [layer.a]
    twin = clone(layer)
    assert twin.a is twin.b[0] and type(twin.a) is Parameter
    assert not np.shares_memory(twin.a.data, layer.a.data)


@clones
@pytest.mark.parametrize("kind", [L.RNN, L.LSTM])
def test_a_recurrent_layer_is_copied_in_the_middle_of_a_long_sequence(clone, kind):
    layer, x = kind(2), np.ones((1, 3))
    for _ in range(300):
        layer(x)
    close(clone(layer)(x), layer(x).data)


class Double(Function):
    def forward(self, x):
        return 2 * x


@clones
def test_a_function_kept_on_a_model_is_copied_without_its_graph(clone):
    model = Sequential(Double())
    y = model(Variable(np.ones(1)))
    close(clone(model)(y), [4])


@pytest.mark.parametrize("recording", [True, False])
def test_updating_a_weight_by_minus_equals_warns(recording):
    layer = L.Linear(2, in_size=3)
    layer(np.ones((1, 3))).backward()
    with (
        using_config("enable_backprop", recording),
        pytest.warns(UserWarning, match=r"Linear.W was a Parameter.*layer.W.data -=") as caught,
    ):
        layer.W -= 0.5 * layer.W.grad
    assert {warning.filename for warning in caught} == {__file__}


@pytest.mark.parametrize("make", [lambda W: W.T, lambda W: W.data.T, lambda W: Variable(W.data.T)])
def test_replacing_a_weight_by_another_ones_transpose_warns(make):
    model = Sequential(L.EmbedID(4, 3), L.Linear(4, in_size=3))
    with pytest.warns(UserWarning, match="compute the second in forward"):
        model.l1.W = make(model.l0.W)


@pytest.mark.parametrize("base", [Layer, Sequential])
def test_a_weight_computed_in_init_warns(base):
    class Scaled(base):
        def __init__(self):
            self.W = 0.01 * param([1, 2]).T

    with pytest.warns(UserWarning, match="Scaled.W is computed from a Parameter") as caught:
        Scaled()
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error")
def test_state_constants_and_true_ties_do_not_warn():
    class Model(Layer):
        def __init__(self):
            self.mask, self.table = var([1]) * 2, np.ones(2)
            self.h0, self.rnn = param([[1, 2]]), L.RNN(2)

    model, x = Model(), np.ones((1, 3))
    model.rnn.h = model.h0
    model.rnn(x)
    model.rnn.h = F.tanh(model.h0)
    model.rnn.x2h.b = None
    model.rnn.h2h.W = param(np.eye(2))
    assert model.rnn(x).shape == (1, 2)


def test_changes_deep_in_containers_take_effect_at_once():
    layer = holder(log=[0.0] * 100, heads={"a": []})
    assert names(layer) == []
    layer.log[50] = param(0)
    layer.heads["a"].append(holder(p=param(0)))
    assert names(layer) == ["log/50", "heads/a/0/p"]
