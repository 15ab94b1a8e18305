import numpy as np
import pytest

import dezero.functions as F
from dezero import optimizers
from tests.helpers import close, holder, param, var


def test_adams_first_step_on_a_late_parameter_has_size_alpha():
    early, late = param(0), param(0)
    adam = optimizers.Adam(alpha=0.5).setup(holder(early=early, late=late))
    assert np.isfinite(adam.lr)
    early.grad = var(1)
    for _ in range(50):
        adam.update()
    late.grad = var(3)
    adam.update()
    close(late, -0.5, rtol=1e-4)


@pytest.mark.parametrize("name", ["AdaGrad", "AdaDelta", "Adam", "AdamW", "RMSprop"])
def test_a_zero_gradient_in_float16_divides_nothing_by_zero(name):
    p = param([2], np.float16)
    p.grad = var([0], np.float16)
    getattr(optimizers, name)().setup(holder(p=p)).update()
    close(p, [2], rtol=1e-3)


@pytest.mark.parametrize(
    ("hook", "moved"), [(optimizers.ClipGrad(1), 0.5), (optimizers.WeightDecay(2), 3)]
)
def test_hooks_change_gradients_that_came_through_one_sum_once_each(hook, moved):
    a, b = param([1, 1]), param([1, 1])
    F.sum(a + b).backward()
    sgd = optimizers.SGD(1).setup(holder(a=a, b=b))
    sgd.add_hook(hook)
    sgd.update()
    close([a.data, b.data], np.full((2, 2), 1 - moved), rtol=1e-5)


def test_adam_takes_lr_for_alpha():
    assert optimizers.Adam(lr=0.01).alpha == 0.01
    with pytest.raises(TypeError, match="only one"):
        optimizers.Adam(0.1, lr=0.01)


@pytest.mark.parametrize(
    "name", ["SGD", "MomentumSGD", "AdaGrad", "RMSprop", "AdaDelta", "Adam", "AdamW"]
)
def test_parameters_go_to_setup(name):
    model = holder(p=param(1))
    for given in model.params(), list(model.params()), model:
        with pytest.raises(TypeError, match=r"\.setup\(model\)"):
            getattr(optimizers, name)(given, lr=0.1)


def test_other_habits_from_pytorch_are_named():
    with pytest.raises(TypeError, match="beta1 must be one number"):
        optimizers.Adam(0.1, (0.9, 0.99))
    with pytest.raises(TypeError, match="set_schedule"):
        optimizers.CosineDecay(optimizers.SGD(), 100)
    with pytest.warns(UserWarning, match="write lr=0.01"):
        optimizers.AdaDelta(0.01)
