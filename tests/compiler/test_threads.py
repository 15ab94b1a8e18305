"""A trace leaves the program alone: under threads, fork and Ctrl-C, and after it has ended."""

import contextlib
import gc
import itertools
import os
import signal
import sys
import threading
import uuid
import weakref

import numpy as np
import pytest

import dezero
from dezero import Parameter, optimizers
from dezero.core.config import State, current
from tests.compiler.twins import batch, mlp, training_step
from tests.helpers import close

pytestmark = pytest.mark.usefixtures("replayed")

MEAN = np.ones(4)


@contextlib.contextmanager
def paused_in_a_trace(f, x):
    """Another thread is in the middle of tracing `f`, and finishes after the block."""
    inside, go_on, results = threading.Event(), threading.Event(), []

    def pause(frame, event, argument):
        if event == "call" and frame.f_code.co_name == "record" and not inside.is_set():
            inside.set()
            go_on.wait(60)

    def work():
        f(x)
        sys.setprofile(pause)
        results.append(f(x))

    thread = threading.Thread(target=work)
    thread.start()
    try:
        assert inside.wait(60)
        yield results
    finally:
        go_on.set()
        thread.join()


def test_another_thread_sees_nothing_of_a_trace():
    model, (x, _) = mlp(), batch(0)
    wanted, numpy = model(x - MEAN).data, dict(vars(np.random))
    f = dezero.compile(lambda x: model(x - MEAN))
    with paused_in_a_trace(f, x) as results:
        assert type(MEAN) is type(model.l0.W.data) is np.ndarray
        assert vars(np.random) == numpy
        close(model(x - MEAN), wanted)
        for _ in range(3):  # and nothing waits for a lock
            close(f(x), wanted)
    close(results[0], wanted)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_that_is_forked_during_a_trace():
    model, (x, _) = mlp(), batch(0)
    wanted, f = model(x).data, dezero.compile(model)
    with paused_in_a_trace(f, x):
        if (child := os.fork()) == 0:
            agrees = False
            try:
                signal.alarm(60)
                agrees = all(np.allclose(f(x).data, wanted) for _ in range(3)) and f.cache.traces
            finally:
                os._exit(0 if agrees else 1)
        assert os.waitpid(child, 0)[1] == 0


def test_threads_share_a_function_and_its_backward():
    model, x = mlp(), batch(0)[0]
    f, results = dezero.compile(lambda x: model(x)), []
    model(whole := dezero.Variable(x)).backward()
    wanted = whole.grad.data

    def work():
        for rows in (1, 2, 3, 4) * 3:
            f(own := dezero.Variable(x[:rows])).backward()
            results.append(np.allclose(own.grad.data, wanted[:rows]))

    threads, interval = [threading.Thread(target=work) for _ in range(3)], sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert results == [True] * 36 and f.cache.traces >= 4


def test_each_thread_keeps_its_own_local_data():
    local, totals = threading.local(), {}

    @dezero.compile
    def add(x):
        local.total = local.total + x

    def work(start):
        local.total = np.full(2, start)
        for _ in range(4):
            add(np.ones(2))
        totals[start] = list(local.total)

    for start in (1.0, 10.0):
        thread = threading.Thread(target=work, args=(start,))
        thread.start()
        thread.join()
    assert totals == {1: [5, 5], 10: [14, 14]} and add.cache.traces == 1


def test_ctrl_c_at_any_moment_of_a_trace():
    tracer, calls = sys.gettrace(), 0

    def interrupt(frame, event, argument):
        nonlocal calls
        calls += event in ("call", "return", "c_return")
        if calls == moment:
            raise KeyboardInterrupt

    for moment in itertools.count(1, 67):
        w, calls = Parameter(data := np.ones(2)), 0
        f = dezero.compile(lambda x, w=w: w * x)
        f(data)
        with contextlib.suppress(KeyboardInterrupt):  # which also ends the profiling
            sys.setprofile(interrupt)
            f(data)
            sys.setprofile(None)
        assert w.data is data and current() == State()
        close(f(2 * data), [2, 2])
        assert sys.gettrace() is tracer
        if calls < moment:
            break
    assert moment > 1000


def test_ctrl_c_waits_until_llvm_is_done():
    pytest.importorskip("llvmlite")
    from dezero.codegen.cpu.library import Library

    events, handler = [], signal.signal(signal.SIGINT, signal.default_int_handler)

    def emit(module):
        signal.raise_signal(signal.SIGINT)
        events.append("went on")

    try:
        with pytest.raises(KeyboardInterrupt):
            Library(f"interrupted {uuid.uuid4()}", emit)
    finally:
        assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    assert events == ["went on"]


def test_a_model_is_freed_with_its_compiled_step():
    class Model(dezero.Model):
        def forward(self, x):
            return self.body(x)

    model = Model()
    model.body = mlp()
    step = dezero.compile(training_step(model, optimizers.Adam()))
    predict = dezero.compile(model)
    for i in range(3):
        step(*batch(i)), predict(batch(i)[0]).backward()
    weights = weakref.ref(model.body.l0.W.data)
    del model, step, predict
    gc.collect()
    assert weights() is None
