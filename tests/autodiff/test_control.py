"""`scan`, `cond` and `while_loop` without `compile`."""

import tracemalloc

import numpy as np
import pytest

import dezero
import dezero.layers as L
from dezero import Variable, cond, grad, jvp, scan, vmap, while_loop
from tests.helpers import close


@pytest.mark.parametrize(("reverse", "checkpoint"), [(False, False), (True, True)])
def test_scan_agrees_with_jax(reverse, checkpoint):
    jax = pytest.importorskip("jax")
    xs = {"a": np.random.randn(7, 2).astype("f"), "b": np.random.randn(7).astype("f")}

    def loss(xs, scan, xp, **options):
        def step(carry, x):
            h = xp.tanh(carry[0] * x["a"] + x["b"])
            return (h, carry[1] + h.sum()), {"square": h * h, "nothing": None}

        (h, total), ys = scan(step, (np.ones(2, "f"), 0.0), xs, reverse=reverse, **options)
        return (ys["square"] * np.arange(7, dtype="f")[:, None]).sum() + h[0] * total

    ours = dezero.value_and_grad(loss)(xs, scan, np, checkpoint=checkpoint)
    theirs = jax.jit(jax.value_and_grad(lambda xs: loss(xs, jax.lax.scan, jax.numpy)))(xs)
    for x, y in zip(dezero.trees.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert x.dtype == y.dtype
        close(x, y, 1e-4, 1e-6)


def power_by_scan(x):
    return scan(lambda y, _: (y * x, None), 1.0, length=5)[0]


def power_by_while(x):
    return while_loop(lambda c: c[0] < 5, lambda c: (c[0] + 1, c[1] * x), (0, 1.0))[1]


def power_by_cond(x):
    return cond(x > 0, lambda x: x**5, np.sqrt, x)


@pytest.mark.parametrize("f", [power_by_scan, power_by_while, power_by_cond])
def test_every_mode_and_order(f):
    def forward(f):
        return lambda x: jvp(f, (x,), (1.0,))[1]

    close(grad(grad(grad(f)))(2.0), 240.0)
    close(forward(grad(forward(f)))(2.0), 240.0)
    close(vmap(grad(f))(np.array([1.0, 2.0])), [5.0, 80.0])
    close(grad(lambda x: vmap(f)(x).sum())(np.array([1.0, 2.0])), [5.0, 80.0])
    close(f(dezero.Dual(2.0)).dx, 80.0)


def test_each_example_takes_its_own_branch():
    f = vmap(grad(lambda x: cond(x > 0, np.sqrt, np.negative, x)))
    with np.errstate(invalid="ignore"):
        close(f(np.array([4.0, -4.0])), [0.25, -1])


def test_each_example_stops_on_its_own():
    def doubled(x):
        return while_loop(lambda x: x < 10, lambda x: 2 * x, x)

    close(vmap(doubled)(np.array([1.0, 3.0, 20.0])), [16, 12, 20])
    close(vmap(grad(doubled))(np.array([1.0, 3.0, 20.0])), [16, 4, 1])


def test_max_steps_ends_the_loop():
    assert [while_loop(lambda x: True, lambda x: x + 1, 0, n) for n in (0, 3)] == [0, 3]


def test_a_layer_keeps_its_state_and_gets_its_gradient():
    rnn, xs = L.RNN(3, in_size=2), np.random.randn(4, 5, 2)
    scan(lambda _, x: (None, rnn(x)), None, xs)[1].sum().backward()
    got = rnn.h2h.W.grad.data
    rnn.reset_state(), rnn.cleargrads()
    sum(rnn(x).sum() for x in xs).backward()
    close(got, rnn.h2h.W.grad.data)


def test_writes_in_place_stay_inside():
    def step(total, x):
        x *= 2
        total += x
        return total, total

    init, xs = np.zeros(1), np.ones((3, 1))
    close(scan(step, init, xs)[1], [[2], [4], [6]])
    assert init[0] == 0 and (xs == 1).all()


def test_no_steps():
    carry, ys = scan(lambda c, x: (c + 1, (x, x.sum())), 5, np.ones((0, 3), "f"))
    assert carry == 5 and [(y.shape, y.dtype) for y in ys] == [((0, 3), "f"), ((0,), "f")]


def test_checkpoint_keeps_few_steps():
    def peak(checkpoint):
        x = Variable(np.ones(2000))
        tracemalloc.start()
        scan(lambda x, _: (np.sin(x), None), x, length=400, checkpoint=checkpoint)[0].backward()
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(True) < peak(False) / 5


def same(c, x):
    return c, x


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: scan(same, 0), "give xs, or else length"),
        (lambda: scan(same, 0, [1, 2]), "Lists count as containers"),
        (lambda: scan(same, 0, (np.ones(2), np.ones(3))), r"number of steps, but have \[2, 3\]"),
        (lambda: scan(same, 0, np.ones(2), 3), "xs and length must agree"),
        (lambda: scan(same, 0, length=-1), "must not be negative"),
        (lambda: scan(same, 0, length=2.0), "must be an integer"),
        (lambda: scan(same, "a", length=2), "holds a str"),
        (lambda: scan(lambda c, x: c, 0, length=2), "must return a pair"),
        (lambda: scan(lambda c, x: (x, x), 0, np.ones((2, 3))), r"\(\) became \(3,\)"),
        (lambda: scan(lambda c, x: (x, x), None, np.ones(2)), "must stay None"),
        (lambda: scan(lambda c, x: ((x, x), x), (0, None), np.ones(2)), "None in the same places"),
        (lambda: scan(lambda c, x: ((x, x), x), (0,), np.ones(2)), "must hold 1 items"),
        (lambda: scan(lambda c, x: (x, x), np.ones(()), np.ones(2, "f")), "float64 became float32"),
        (lambda: cond(np.ones(2) > 0, int, int), "one truth value"),
        (lambda: cond(True, 1, 2), "must be functions"),
        (lambda: while_loop(lambda x: None, abs, 0), "must be a truth value"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
