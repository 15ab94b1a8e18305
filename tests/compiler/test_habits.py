"""What ordinary programs do inside a step, and with a compiled function."""

import copy
import io
import logging
import pickle
import sys

import numpy as np
import pytest

import dezero
import dezero.functions as F
from tests.compiler.twins import batch, check, mlp

pytestmark = pytest.mark.usefixtures("replayed")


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


def test_dual_numbers_keep_their_tangents():
    square = dezero.compile(lambda x: x * x)
    assert [square(dezero.Dual(x, 1.0)).dx for x in (1.0, 2.0, 3.0)] == [2, 4, 6]
