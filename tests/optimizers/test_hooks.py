import numpy as np
import pytest
from numpy.testing import assert_allclose

import dezero.functions as F
from dezero import Variable
from dezero import optimizers as O
from dezero.models import MLP
from tests.optimizers.test_optimizers import holder


def step(layer, *hooks):
    optimizer = O.SGD(1).setup(layer)
    for hook in hooks:
        optimizer.add_hook(hook)
    optimizer.update()


@pytest.mark.parametrize("max_norm", [0.5, 100])
def test_clipping_agrees_with_pytorch(max_norm):
    torch = pytest.importorskip("torch")
    layer = holder(a=np.zeros((2, 3)), b=0.0)
    tensors = [torch.tensor(p.data, requires_grad=True) for p in layer.params()]
    for p, tensor in zip(layer.params(), tensors, strict=True):
        p.grad = np.random.standard_normal(p.shape)
        tensor.grad = torch.tensor(p.grad.data)
    torch.nn.utils.clip_grad_norm_(tensors, max_norm)
    step(layer, O.ClipGrad(max_norm))
    for p, tensor in zip(layer.params(), tensors, strict=True):
        assert_allclose(-p.data, tensor.grad.numpy(), rtol=1e-12)


@pytest.mark.parametrize(("dtype", "size"), [(np.float16, 6e4), (np.float32, 1e30)])
def test_clipping_a_gradient_whose_square_overflows(dtype, size):
    layer = holder(p=np.zeros(4, dtype))
    layer.p.grad = np.full(4, size, dtype)
    step(layer, O.ClipGrad(0.01))
    assert layer.p.grad.dtype == dtype
    assert_allclose(layer.p.data, -0.005, rtol=1e-3)


def test_a_shared_read_only_gradient_is_changed_once_for_each_holder():
    layer = holder(a=[0.0], b=[2.0])
    layer.a.grad = layer.b.grad = Variable(np.broadcast_to(3.0, (1,)))
    step(layer, O.WeightDecay(0.5), O.ClipGrad(1))
    assert_allclose([float(layer.a), float(layer.b)], [-0.6, 1.2], rtol=1e-5)


def test_a_hook_may_set_a_gradient_to_a_number_or_to_none():
    def hook(params):
        params[0].grad.data, params[1].grad = 1.0, None

    layer = holder(a=np.zeros(4, np.float32), b=[5.0])
    (F.sum(layer.a) + layer.b).backward()
    step(layer, hook, O.ClipGrad(1), O.WeightDecay(1))
    assert_allclose(layer.a.data, -0.5, rtol=1e-5)
    assert layer.b.data == [5]


def test_freezing_layers_and_parameters():
    model = MLP((3, 2))
    hook = O.FreezeParam(model.l0, model.l1.b)  # before the weights exist
    model(np.ones((1, 2), np.float32)).backward()
    before = [p.data.copy() for p in model.params()]
    step(model, hook, O.WeightDecay(0.1))
    moved = [(p.data != old).any() for p, old in zip(model.params(), before, strict=True)]
    assert moved == [False, False, True, False]


def test_hooks_with_no_gradients_at_all():
    layer = holder(p=1.0)
    step(layer, O.ClipGrad(1), O.WeightDecay(1))
    assert float(layer.p) == 1


@pytest.mark.parametrize("hook", [O.ClipGrad, O.WeightDecay, O.FreezeParam])
def test_bad_arguments_are_named(hook):
    with pytest.raises((TypeError, ValueError), match=hook.__name__):
        hook(-1)
