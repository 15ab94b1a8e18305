import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dezero
from dezero import Parameter
from dezero import optimizers as O
from dezero.models import MLP

START = np.random.RandomState(0).randn(3, 4)


def descend(optimizer, params):
    for param in params:
        param.cleargrad()
    sum((param**3).sum() for param in params).backward()
    optimizer.update()


@pytest.mark.parametrize("prepare", [lambda f: f, dezero.compile])
@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        (O.SGD, "SGD", {}),
        (O.Adam, "Adam", {"eps": 0}),
        (O.AdamW, "AdamW", {"weight_decay": 0.2}),
    ],
)
def test_groups_the_norm_and_the_average_are_pytorchs(ours, theirs, options, prepare):
    torch = pytest.importorskip("torch")

    def groups(a, b, c):
        return [
            {"params": [a], "lr": 0.3},
            {"params": iter([b]), "weight_decay": 0.5},
            {"params": c},
        ]

    params, tensors = (
        [Parameter(x.copy()) for x in START],
        torch.nn.ParameterList(map(torch.tensor, START)),
    )
    optimizer = ours(0.1, **options).setup(groups(*params)).set_schedule(O.StepDecay(2, 0.5))
    optimizer.add_hook(clip := O.ClipGrad(2))
    average = O.MovingAverage(0.6).setup(iter(params))
    peer = getattr(torch.optim, theirs)(groups(*tensors), 0.1, **options)
    schedule, swa = torch.optim.lr_scheduler.StepLR(peer, 2, 0.5), torch.optim.swa_utils
    averaged = swa.AveragedModel(tensors, multi_avg_fn=swa.get_ema_multi_avg_fn(0.6))
    step = prepare(lambda: (descend(optimizer, params), average.update()))
    for i in range(6):
        if i == 4:
            optimizer.groups[0]["lr"] *= 2
            peer.param_groups[0]["lr"] *= 2
        step()
        peer.zero_grad()
        sum((x**3).sum() for x in tensors).backward()
        assert float(clip.norm) == pytest.approx(torch.nn.utils.clip_grad_norm_(tensors, 2).item())
        peer.step()
        schedule.step()
        averaged.update_parameters(tensors)
    with average.applied():
        assert_allclose([p.data for p in params], [x.tolist() for x in averaged.parameters()])
    assert_allclose([p.data for p in params], [x.tolist() for x in tensors])


def test_a_groups_decay_replaces_the_hooks():
    a, b = params = [Parameter(np.ones(1)) for _ in range(2)]
    optimizer = O.SGD(0.1).setup(params)
    optimizer.add_hook(O.WeightDecay(1))
    optimizer.add_group(b, weight_decay=0)
    twin = copy.deepcopy(optimizer)
    descend(optimizer, params)
    descend(twin, list(twin.target.params()))
    assert [a.item(), b.item()] == pytest.approx([0.6, 0.7])
    assert [p.item() for p in twin.target.params()] == [a.item(), b.item()]


def test_the_plain_mean_of_half_precision_weights():
    w, frozen = Parameter(np.zeros(1, np.float16)), dezero.Buffer(np.zeros(1))
    average = O.MovingAverage(None).setup([w, frozen])
    for value in 1, 2, 6:
        w.data = np.full(1, value, np.float16)
        average.update()
    average.copy_to_model()
    assert (w.item(), w.dtype, len(average.state)) == (3, np.float16, 1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda o, m: o.setup([]), ValueError, "empty"),
        (lambda o, m: o.setup([np.ones(2)]), TypeError, "not ndarray"),
        (lambda o, m: o.setup(set(m.params())), TypeError, "no order"),
        (lambda o, m: o.setup([{"lr": 1}]), ValueError, "'params'"),
        (lambda o, m: o.add_group(MLP((1,)), lr=1), ValueError, "not among"),
        (lambda o, m: [o.add_group(m), o.add_group(m.l0.b)], ValueError, "another group"),
        (lambda o, m: o.add_group(m, momentum=0.5), TypeError, "no setting 'momentum'"),
        (lambda o, m: o.add_group(m, lr=-1), ValueError, "not negative"),
        (lambda o, m: O.MovingAverage(1), ValueError, "decay"),
        (lambda o, m: O.MovingAverage(m), TypeError, "setup"),
    ],
)
def test_mistakes_are_named(call, error, message):
    model = MLP((2,))
    with pytest.raises(error, match=message):
        call(O.Adam().setup(model), model)
