"""`scan`, `cond` and `while_loop` under `compile`, against the same calls without it."""

import _thread
import functools
import threading
import tracemalloc

import numpy as np
import pytest

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero import CompileError, cond, grad, jvp, scan, trees, vmap, while_loop
from dezero.codegen import backend
from dezero.core.operands import raw
from dezero.ir.loops import Loop
from dezero.ir.replay import replay
from tests.helpers import close

pytestmark = pytest.mark.filterwarnings("error:dezero.compile")


@pytest.fixture
def programs(monkeypatch):
    """The programs that `compile` builds. Until `native()` is called, NumPy runs them."""

    class Programs(list):
        build, real = staticmethod(replay), staticmethod(backend.build)

        def native(self):
            self.build = self.real

    found = Programs()
    monkeypatch.setattr(backend, "build", lambda p: found.append(p) or found.build(p))
    return found


def agree(f, *calls, tolerance=1e-9):
    """The compiled `f` gives the eager results, in the call that traces it and in later ones."""
    compiled = dezero.compile(f)
    for args in (calls[0], *calls):
        np.random.seed(1)
        want = trees.leaves(f(*args))
        np.random.seed(1)
        for x, y in zip(trees.leaves(compiled(*args)), want, strict=True):
            x, y = np.asarray(raw(x)), np.asarray(raw(y))
            assert x.dtype == y.dtype
            close(x, y, tolerance, tolerance)


def has_loop(programs):
    return any(node.primitive.kind == "loop" for node in programs[0].nodes)


def recurrence(p, **options):
    def step(carry, x):
        h, t = carry
        h = np.tanh(h * p[0] + x * np.exp(p[1]) + t)
        return (h, t + 0.1), h[::-1] * p[0]

    (h, _), ys = scan(step, (np.zeros(2), 0.0), np.sin(p * np.arange(5.0)[:, None]), **options)
    return (ys * ys).sum() + h[0]


def backwards(p):
    return recurrence(p, reverse=True)


def in_segments(p):
    return recurrence(p, checkpoint=True) * recurrence(p, reverse=True, checkpoint=True)


def nested(p):
    def outer(a, x):
        b, ys = scan(lambda b, y: (np.sin(b * a + y), b * p[1]), x, p)
        return a * b + ys.sum(), None

    return scan(outer, 1.0, np.stack([p[0], p[1], p[0]]))[0]


def swapping(p):
    return scan(lambda c, _: ((c[1], c[2], c[0] * c[2]), None), (1.0, 2.0, p[0]), length=4)[0][0]


def branch(p):
    return cond(p[0] > 0, lambda q: np.sqrt(q[0]) * p[1], lambda q: np.sin(q).sum(), p)


def branch_to_a_number(p):
    return cond(p[0] > 0, lambda: 1.5, lambda: p[1] ** 3) * cond(p[1] > 0, p.sum, lambda: 2)


def branch_in_a_loop(p):
    def step(c, x):
        return cond(c * x > 0, lambda: np.log(c * x + 1) - p[0], lambda: c - x * p[1]), c

    return (scan(step, p[0], np.array([1.0, -2.0, 0.5]))[1] ** 2).sum()


def until_large(p):
    return while_loop(lambda x: x < 3, lambda x: x * (1 + p[1] ** 2) + 0.3, p[0] ** 2, 40)


def cut_short(p):
    return while_loop(lambda x: x < 99, lambda x: np.sin(x * p[1]), p[0], max_steps=3)


def while_in_a_loop(p):
    return scan(lambda c, x: (until_large(p * x) + np.sin(c), None), p[0], np.array([1, 0.7]))[0]


def mapped_inside(p):
    def step(c, _):
        return vmap(lambda x: np.sin(x * p[0]) + c.sum())(c), None

    return scan(step, p, length=2)[0].sum()


def gradient_inside(p):
    return scan(lambda x, _: (x - 0.1 * grad(lambda x: np.sin(x * p[1]))(x), x), p[0], length=3)[0]


def writing(p):
    def step(c, x):
        c[0] = c[1] * x
        c *= p
        return c, c

    c, ys = scan(step, p, np.array([1.0, 2.0, 3.0]))
    c += p
    return np.sin(ys).sum() + c[0]


def forward(f):
    return lambda p: jvp(f, (p,), (np.array([1.0, -0.5]),))[1]


def summed(f):
    return lambda p: np.sin(f(p)).sum()


def over_a_batch(f):
    return lambda p: vmap(f)(np.stack([p, -p, 2 * p[::-1]]))


def over_one_argument(f):
    return lambda p: vmap(lambda a: f(np.stack([a, p[1]])))(np.stack([p[0], -p[0]]))


LOOPS = [recurrence, backwards, in_segments, nested, swapping, branch, branch_to_a_number]
LOOPS += [branch_in_a_loop, until_large, cut_short, while_in_a_loop, mapped_inside]
LOOPS += [gradient_inside, writing]
TRANSFORMS = {
    "plain": lambda f: f,
    "grad": dezero.value_and_grad,
    "jvp": forward,
    "grad grad": lambda f: grad(summed(grad(f))),
    "jvp grad": lambda f: forward(grad(f)),
    "grad jvp": lambda f: grad(forward(f)),
    "jvp jvp": lambda f: forward(forward(f)),
    "third order": lambda f: grad(summed(grad(summed(grad(f))))),
    "vmap grad": lambda f: over_a_batch(grad(f)),
    "grad vmap": lambda f: grad(summed(over_one_argument(f))),
    "grad grad vmap": lambda f: grad(summed(grad(summed(over_one_argument(f))))),
    "jvp vmap": lambda f: forward(over_a_batch(f)),
    "hessian": dezero.hessian,
}
POINTS = (np.array([0.7, -0.4]),), (np.array([-0.3, 0.9]),)
PAIRS = [(f, list(TRANSFORMS)[(i + j) % 13]) for i, f in enumerate(LOOPS) for j in (1, 6)]
PAIRS += [(f, name) for f in (branch, until_large) for name in ("vmap grad", "grad vmap")]
PAIRS += [(mapped_inside, "grad grad"), (nested, "third order"), (in_segments, "grad grad")]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("f", "transform"), PAIRS)
def test_transforms(f, transform, programs):
    agree(TRANSFORMS[transform](f), *POINTS)
    assert programs


@pytest.mark.parametrize("f", [backwards, swapping, branch_in_a_loop, while_in_a_loop])
def test_native_code(f, programs, monkeypatch):
    programs.native()
    if backend.has_native():
        monkeypatch.delattr(Loop, "run")
    agree(dezero.value_and_grad(f), *POINTS)
    assert has_loop(programs)


def test_the_program_does_not_grow_with_the_length(programs):
    f = grad(lambda x: scan(lambda c, x: (np.sin(c * x), c), 1.0, x)[1].sum())
    for length in (3, 300):
        agree(f, (np.ones(length),))
    assert len(str(programs[0]).splitlines()) == len(str(programs[1]).splitlines()) < 40


@pytest.mark.parametrize(("length", "traces"), [(5, 0), (400, 1)])
@pytest.mark.parametrize("checkpoint", [False, True])
def test_a_long_scan_needs_no_eager_call(length, traces, checkpoint, programs):
    def decay(rate):
        return scan(lambda y, _: (y * rate, None), 1.0, length=length, checkpoint=checkpoint)[0]

    f = dezero.compile(grad(decay))
    close(f(np.array(0.999)), length * 0.999 ** (length - 1))
    assert f.cache.traces == traces


def test_a_long_scan_may_still_create_weights(programs):
    layer, xs = L.Linear(2), np.ones((300, 1, 3), np.float32)
    f = dezero.compile(lambda xs: scan(lambda _, x: (None, layer(x)), None, xs)[1])
    for traces in (0, 1, 1):
        close(f(xs).data, layer(xs).data, 1e-5)
        assert f.cache.traces == traces


def test_python_numbers_adapt_as_they_do_eagerly(programs):
    def f(y, W):
        def step(c, _):
            i, t, y = c
            return (i + 1, t + 0.5, y * (2 * t) + W * (i % 2) * t), None

        return scan(step, (0, 0.0, y), length=3)[0]

    ones = np.ones(2, np.float32)
    agree(f, (ones, ones), (ones, dezero.Variable(ones)), tolerance=1e-6)


def test_forward_mode_needs_no_limit_but_reverse_mode_does(programs):
    def f(p):
        return while_loop(lambda x: x < 9, lambda x: x * (2 + p[1]), p[0] ** 2)

    agree(forward(f), *POINTS)
    compiled = dezero.compile(grad(f))
    with pytest.raises(CompileError, match="needs max_steps"):
        compiled(*POINTS[0]), compiled(*POINTS[0])


def trained(make, loss_of, prepare):
    """The losses and the state of a model after a few steps."""
    np.random.seed(0)
    model = make()
    optimizer = dezero.optimizers.SGD(0.1).setup(model)

    @prepare
    def step(xs):
        loss = loss_of(model, xs)
        model.cleargrads()
        loss.backward()
        optimizer.update()
        return loss

    losses = [step(xs).data for xs in np.random.randn(4, 5, 3, 2)]
    with dezero.test_mode():
        return [*losses, *(p.data for p in model.params()), model(np.ones((3, 2))).data]


def over_time(model, xs, **options):
    return F.mean(scan(lambda _, x: (None, model(x)), None, xs, **options)[1] ** 2)


def from_no_state(model, xs):
    model.reset_state()
    return over_time(model, xs, reverse=True) + model.c.sum()


def with_the_state_in_the_carry(model, xs):
    def step(h, x):
        model.h = h
        return model(x), None

    return scan(step, np.zeros((3, 4)), xs)[0].sum()


def noisy():
    return dezero.models.Sequential(L.Linear(3), L.BatchNorm(), F.dropout, L.Linear(1))


@pytest.mark.parametrize(
    ("make", "loss_of"),
    [
        (lambda: L.LSTM(4), from_no_state),
        (lambda: L.GRU(4), with_the_state_in_the_carry),
        (noisy, over_time),
        (noisy, functools.partial(over_time, checkpoint=True)),
    ],
)
def test_training(make, loss_of, programs):
    got, want = (trained(make, loss_of, prepare) for prepare in (dezero.compile, lambda f: f))
    assert has_loop(programs)
    for x, y in zip(got, want, strict=True):
        close(x, y, 1e-5, 1e-7)


def test_products_on_threads_inside_a_native_loop(programs):
    programs.native()
    W, xs = np.random.randn(200, 200) / 20, np.random.randn(3, 96, 200)
    agree(grad(lambda W: scan(lambda h, x: (np.tanh(h @ W + x), h), xs[0], xs)[0].sum()), (W,))


def test_a_body_that_needs_python(programs):
    programs.native()
    agree(lambda x: scan(lambda c, x: (np.sort(c * x + 1), c[0]), x, x), (np.random.randn(4),))


def test_an_outer_array_that_is_written_in_place(programs):
    def f(xs):
        total = np.zeros_like(xs[0])

        def step(c, x):
            total[0] += x[1]
            cond(x[0] > 0, lambda: total.__imul__(2), lambda: total)
            return c + total, total

        return scan(step, xs[0], xs), total

    agree(f, (np.random.randn(4, 2),), (np.random.randn(4, 2),))


def test_an_index_out_of_range_raises(programs):
    programs.native()
    f = dezero.compile(lambda x, ids: scan(lambda c, i: (c + x[i], None), x[0], ids)[0])
    for _ in range(3):
        close(f(np.arange(3.0), np.array([1, 2])), 3.0)
    with pytest.raises(IndexError):
        f(np.arange(3.0), np.array([1, 3]))


def test_a_branch_that_is_not_taken_does_not_run(programs):
    def f(A):
        return cond(A[0, 0] > 0, np.linalg.cholesky, np.abs, A)

    agree(f, (np.eye(2),), (-np.eye(2),))


def test_ctrl_c_ends_an_endless_loop(programs):
    programs.native()
    f = dezero.compile(lambda x: while_loop(lambda x: x < 9, lambda x: 2 * x, x))
    assert [f(np.array(1.0)) for _ in range(3)] == [16] * 3
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, _thread.interrupt_main).start()
        f(np.array(0.0))
    assert f(np.array(5.0)) == 10


def test_checkpoint_keeps_few_steps(programs):
    def peak(checkpoint):
        def loss(x):
            return scan(lambda x, _: (np.sin(x), None), x, length=100, checkpoint=checkpoint)[0]

        f, x = dezero.compile(grad(lambda x: loss(x).sum())), np.ones(5000)
        f(x), f(x)
        tracemalloc.start()
        f(x)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(True) < peak(False) / 2.5
