"""What ordinary programs do inside a step, and with a compiled function."""

import collections
import contextvars
import copy
import io
import logging
import pickle
import sys
import types
import warnings

import numpy as np
import pytest

import dezero
import dezero.functions as F
import dezero.numpy as dnp
from tests.compiler import habits
from tests.compiler.twins import batch, check, mlp, state

pytestmark = pytest.mark.usefixtures("replayed")


def run(habit, wrap):
    """All that six calls give and leave behind, as text."""
    np.random.seed(0)
    with np.printoptions(precision=6):
        f, change = habit()
        f = wrap(f)
        return f, [repr((f(np.arange(3.0) + i), change(i))) for i in range(6)]


@pytest.mark.parametrize("name", habits.COMPILED)
def test_habits_that_are_compiled(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DEZERO_HABIT", "1")
    habit = habits.COMPILED[name]
    _, wanted = contextvars.copy_context().run(run, habit, lambda f: f)
    with warnings.catch_warnings(action="error", category=UserWarning):
        f, got = contextvars.copy_context().run(run, habit, dezero.compile)
    assert got == wanted
    assert 1 <= f.cache.traces <= 3


@pytest.mark.parametrize("name", habits.REFUSED)
def test_no_other_habit_is_silently_wrong(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, wanted = run(habits.REFUSED[name], lambda f: f)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        try:
            assert run(habits.REFUSED[name], dezero.compile)[1] == wanted
        except dezero.CompileError as error:
            assert ", line " in str(error)
    assert all(", line " in str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    "kind",
    [dict, collections.UserDict, collections.ChainMap, types.MappingProxyType, habits.Batch],
)
def test_any_mapping_is_a_batch(kind):
    def program(wrap):
        step = wrap(lambda batch: (lambda x, t: x * t)(**batch) + len(batch) + batch.get("z", 0))
        for i in range(5):
            yield step(kind({"x": np.full(2, i), "t": np.ones(2)}))

    check(program, traces=1)


def test_a_step_may_take_its_batch_apart():
    def program(wrap):
        @wrap
        def step(batch, extra):
            batch["y"] = extra.z = batch["x"] * batch.pop("t")

        for i in range(5):
            step(batch := {"x": np.full(2, i), "t": np.ones(2)}, extra := habits.Box())
            yield batch, vars(extra)

    check(program, traces=1)


def test_bincount_notices_a_value_past_its_length():
    count = dezero.compile(lambda t: np.bincount(t, minlength=3))
    assert [list(count(np.array([i, 2]))) for i in range(3)] == [[1, 0, 1], [0, 1, 1], [0, 0, 2]]
    with pytest.raises(dezero.CompileError, match="bincount depends on the data"):
        count(np.array([0, 3]))


def one_hot_by_writing(x, t):
    y = np.zeros((len(t), 3))
    y[np.arange(len(t)), t] = 1
    return y


def sum_by_class(x, t):
    total = np.zeros((3, 4))
    np.add.at(total, t, x)
    total += x[0]
    return total


@pytest.mark.parametrize(
    "f",
    [
        one_hot_by_writing,
        sum_by_class,
        lambda x, t: np.eye(3)[t],
        lambda x, t: x * F.dropout(np.ones(4)),
        lambda x, t: x * float(np.ones(3).sum()),
        lambda x, t: x * (type(x) is np.ndarray) * isinstance(int, type),
    ],
)
def test_arrays_made_inside_and_tests_of_type(f):
    def program(wrap):
        g = wrap(f)
        for i in range(4):
            yield g(*batch(i))

    check(program, traces=1)


def test_dezero_numpy_takes_traced_values():
    def f(x, t):
        y, z, w = dnp.zeros(3), dnp.array([1.0, 2.0]), dnp.linspace(0, 1, 4)
        y[0], z[1] = x[0, 0] ** 2, x[1, 1]
        w *= x[2]
        copied, same = dnp.array(x), dnp.asarray(x)
        same[0] = 0
        copied.sort()
        dnp.add.at(y, t, x[:, 0])
        return y, z, w, x, copied, dnp.array([[x[3, 0], 1], z], "float32"), dnp.array(x.sum())

    def program(wrap):
        g = wrap(f)
        for i in range(4):
            yield g(*batch(i))

    check(program, traces=1)


@pytest.mark.parametrize("kind", ["csr_array", "csr_matrix", "coo_array", "dia_matrix"])
def test_a_sparse_matrix_is_a_constant_until_it_changes(kind):
    sparse = pytest.importorskip("scipy.sparse")

    def program(wrap):
        S, model = getattr(sparse, kind)(np.triu(np.random.rand(5, 6))), mlp()

        @wrap
        def f(x):
            loss = F.sum((S @ model(x)) ** 2)
            loss.backward()
            return loss, S @ x, x[:5].T @ S, S.T @ x[:5, 0]

        for i in range(6):
            S.data *= 1 + (i == 4)
            yield f(batch(i)[0]), state(model)

    check(program, traces=2, rtol=1e-7)


def test_the_first_call_of_a_layer_leaves_a_trace_valid():
    def program(wrap):
        layer = dezero.layers.Linear(2, in_size=4)
        f = wrap(lambda x: x @ layer.W)
        yield [f(batch(i)[0]) for i in range(3)], layer(batch(0)[0])
        yield [f(batch(i)[0]) for i in range(3)]

    check(program, traces=1)


def test_files_and_loggers_get_every_call(capsys, caplog):
    def program(wrap):
        file, logger = io.StringIO(), logging.getLogger("habits")

        @wrap
        def f(x):
            sys.stdout.write(".")
            print(x.sum(), file=file)
            print(x, file=sys.stderr)
            logger.warning("first %s", x[0])
            logging.getLogger("habits").info("shown once the level allows it")

        for i in range(5):
            caplog.set_level(logging.INFO if i > 2 else logging.WARNING, "habits")
            f(np.arange(i, i + 2))
            yield file.getvalue(), *capsys.readouterr(), caplog.messages
            caplog.clear()

    check(program, traces=1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_unselected_branch_that_is_not_elementwise():
    def program(wrap):
        f = wrap(dezero.grad(lambda x: np.where(x.min() > 0, np.sqrt(x) @ x, x.sum())))
        for low in (1.0, 2.0, -1.0):
            yield f(np.array([low, 4.0]))

    check(program)


@dezero.compile
def decorated(x):
    return x


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_model_gets_a_compiled_method_of_its_own(clone):
    model, (x, _) = mlp(), batch(0)
    model.predict = dezero.compile(model.forward)
    before = [model.predict(x).data for _ in range(3)][-1]
    twin = clone(model)
    for param in twin.params():
        param.data[...] = 0
    assert not any(twin.predict(x).data.any() for _ in range(3))
    assert before.any() and (model.predict(x).data == before).all()
    assert clone(decorated) is decorated


def test_a_stored_view_goes_on_sharing_memory():
    def program(wrap):
        kept, history, x = {"row": np.zeros(2)}, [], np.ones((2, 3))

        @wrap
        def f(x):
            nonlocal history
            history += [x.sum()]
            change, kept["row"] = x[:, 0] - kept["row"], x.T[0]
            return change

        for _ in range(6):
            x += 1
            yield f(x), kept, history

    check(program)


def test_a_method_that_is_overridden_later():
    def program(wrap):
        class Base:
            def scale(self):
                return 1

        class Scaler(Base):
            pass

        scaler = Scaler()
        f = wrap(lambda x: x * scaler.scale())
        yield [f(np.ones(2)) for _ in range(3)]
        Scaler.scale = lambda self: 2
        yield f(np.ones(2))

    check(program)


def test_a_layer_of_the_library_that_is_patched_later(monkeypatch):
    def program(wrap):
        f = wrap(mlp())
        yield [f(batch(i)[0]) for i in range(3)]
        with monkeypatch.context() as patch:
            patch.setattr(dezero.layers.Linear, "forward", lambda self, x: x @ self.W * 2)
            yield f(batch(0)[0])
        yield f(batch(0)[0])

    check(program)


def test_a_sum_that_starts_as_a_traced_array():
    def f(a):
        total = (a > 1) * 1.0
        total *= a
        total += a
        return (total * total).sum()

    def program(wrap):
        g = wrap(dezero.grad(f))
        for i in range(4):
            yield g(batch(i)[0])

    check(program, traces=1)


def test_no_write_drops_a_derivative():
    def writes(a):
        r = dnp.cumsum(a > 1) * 0.5
        r[0] = a[0]
        return (r * r).sum()

    def adds_to_an_alias(a, count=np.cumsum):
        r = q = count(a > 1) * 1.0
        r += a
        return (q * q).sum()

    f, g, a = *(dezero.compile(dezero.grad(h)) for h in (writes, adds_to_an_alias)), np.r_[0.5, 2]
    with pytest.warns(UserWarning, match="writes a value with a derivative"):
        assert [list(f(a)) for _ in range(3)] == [[1, 0]] * 3
    h = dezero.compile(dezero.grad(lambda a: adds_to_an_alias(a, dnp.cumsum)))
    with pytest.warns(UserWarning, match="reads an alias"):
        assert [list(h(a)) for _ in range(3)] == [[1, 6]] * 3
    for _ in range(3):
        with pytest.raises(TypeError, match="plain array"):
            g(a)


def test_dual_numbers_keep_their_tangents():
    square = dezero.compile(lambda x: x * x)
    assert [square(dezero.Dual(x, 1.0)).dx for x in (1.0, 2.0, 3.0)] == [2, 4, 6]
