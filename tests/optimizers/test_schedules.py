import numpy as np
import pytest
from numpy.testing import assert_allclose

from dezero import optimizers as O
from tests.optimizers.test_optimizers import BookMomentum, descend


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (O.StepDecay(3, 0.5), lambda S, o: S.StepLR(o, 3, 0.5)),
        (O.CosineDecay(12, 0.1), lambda S, o: S.CosineAnnealingLR(o, 12, eta_min=0.02)),
        (O.WarmUp(5), lambda S, o: S.LinearLR(o, 1 / 5, total_iters=4)),
        (
            O.WarmUp(4, then=O.CosineDecay(8)),
            lambda S, o: S.SequentialLR(
                o, [S.LinearLR(o, 1 / 4, total_iters=3), S.CosineAnnealingLR(o, 8)], [4]
            ),
        ),
    ],
)
def test_agrees_with_pytorch(ours, theirs):
    torch = pytest.importorskip("torch")
    start, *grads = np.random.randn(14, 3)
    p = torch.tensor(start, requires_grad=True)
    optimizer = torch.optim.AdamW([p], 0.2)
    schedule = theirs(torch.optim.lr_scheduler, optimizer)
    for g in grads:
        p.grad = torch.tensor(g)
        optimizer.step()
        schedule.step()
    assert_allclose(descend(O.AdamW(0.2).set_schedule(ours), grads, start), p.detach().numpy())


@pytest.mark.parametrize("make", [O.SGD, O.Adam, BookMomentum])
def test_a_schedule_scales_the_rate_and_leaves_its_attribute(make):
    optimizer = make(0.5).set_schedule(lambda step: np.float64(0.25))
    assert descend(optimizer, [1.0, 2.0], 0.0) == descend(make(0.125), [1.0, 2.0], 0.0)
    assert (getattr(optimizer, optimizer.rate_name), optimizer.schedule_step) == (0.5, 2)
    assert type(optimizer.current_rate()) is float
    assert optimizer.set_schedule(None).current_rate() == 0.5


def test_no_warm_up_at_all():
    assert [O.WarmUp(0, O.StepDecay(1, 0.5))(step) for step in range(2)] == [1, 0.5]


@pytest.mark.parametrize("make", [O.WarmUp, O.CosineDecay, O.StepDecay])
def test_a_negative_length_is_refused(make):
    with pytest.raises(ValueError, match=make.__name__):
        make(-1)


def test_an_optimizer_without_a_rate_is_refused():
    with pytest.raises(TypeError, match="rate_name"):
        O.Optimizer().set_schedule(O.WarmUp(1))
