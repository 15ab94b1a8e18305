"""The thread pool: who does the work, and what it survives."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import dezero
import dezero.functions as F
from dezero.codegen.cpu import launch, pool
from dezero.codegen.cpu.code import INT, INT32, Integer
from dezero.codegen.cpu.launch import generated

I32, I64 = np.dtype(np.int32), np.dtype(np.int64)
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@generated
def sign_and_wait(code):
    """Each part writes its thread's name. Then it waits for all, giving up after many seconds."""
    names, signed = code.operand(0, I32), code.operand(1, I64).address
    name = code.external("PyThread_get_thread_ident", INT32)
    names.at((code.part, 1)).store(code.spread(name, I32, 1))
    code.atomic_rmw("add", signed, INT(1), "seq_cst")
    with code.repeat(0, 50_000_000):
        with code.if_then(Integer(code, code.load_atomic(signed, "seq_cst", 8)) >= code.parts):
            code.ret_void()
        code.external(pool.YIELD, INT32)


def working_threads(parts=16):
    names = np.zeros(parts, I32)
    sign_and_wait()(parts, names, np.zeros(1, I64))
    return len(set(names[: dezero.get_num_threads()]))


@generated
def count_visits(code, scratch_elements):
    """Adds 1 to each element through `share`, and 10 through `tasks` and the scratch memory."""
    x, n, own = code.operand(0, I64), code.integer(1), code.scratch(scratch_elements, I64)
    with code.repeat(*code.share(n, 3)) as i:
        x.at((i, 2)).store(x.at((i, 2)).load(1) + 1)
    with code.tasks(n) as i:
        own.store(x.at((i, 2), (1, 1)).load(1) + 10)
        x.at((i, 2), (1, 1)).store(own.load(1))


def make_step():
    """Large enough for threads in products, row kernels and the update."""
    rng, model = np.random.default_rng(0), dezero.Model()
    x, W = rng.normal(size=(2, 400, 400)).astype(np.float32) / 10
    model.W = dezero.Parameter(W)
    optimizer = dezero.optimizers.Adam().setup(model)

    def step():
        model.cleargrads()
        F.softmax_cross_entropy(F.relu(x @ model.W), np.arange(400)).backward()
        optimizer.update()

    return step, model


def train(_=None):
    step, model = make_step()
    for _ in range(3):
        step()
    return model.W.data.tobytes()


def python(script):
    start = "import numpy as np, dezero, dezero.functions as F; dezero.set_num_threads(3)\n"
    command = [sys.executable, "-B", "-W", "error", "-c", start + script]
    root = Path(dezero.__file__).parents[1]
    done = subprocess.run(command, capture_output=True, text=True, cwd=root, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_more_than_one_thread_does_the_work(threads):
    for count in (2, 16, 1, 3):
        threads(count)
        assert working_threads() == count


@pytest.mark.parametrize("mode", [lambda f: f, dezero.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    "f",
    [
        F.gelu,
        F.softmax,
        lambda x: F.matmul(x, x),
        lambda x: F.scaled_dot_product_attention(x, x, x),
    ],
)
def test_large_operations_use_the_workers_that_there_are_now(threads, mode, f):
    x, f = np.random.randn(512, 512).astype(np.float32) / 20, mode(f)
    threads(1)
    alone = [f(x).data for _ in range(3)][-1]
    launch.stop_workers()
    threads(2)
    np.testing.assert_allclose(f(x).data, alone, atol=1e-6)
    assert launch.stop_workers() == 1


@pytest.mark.parametrize("count", [1, 2, 5, 16])
def test_each_piece_of_work_is_done_once(threads, count):
    threads(count)
    for n in (0, 1, 7, 1000):
        x = np.zeros((n, 2), I64)
        for parts in (0, 1, 2, 3, 100) * 20:
            count_visits(1)(parts, x, n)
        assert (x == [100, 1000]).all()


def test_a_failed_allocation_raises(threads):
    threads(2)
    with pytest.raises(MemoryError):
        count_visits(1 << 56)(2, np.zeros(2, I64), 1)
    assert working_threads() == 2


@pytest.mark.parametrize(
    "arguments", [(1, [0, 0], 1), (1, np.zeros(2, I64), 1.0), (1.0, None, 0), (1,)]
)
def test_an_argument_of_the_wrong_kind_is_refused(arguments):
    with pytest.raises(TypeError):
        count_visits(1)(*arguments)


def test_idle_workers_fall_asleep(threads):
    threads(3)
    working_threads()
    for _ in range(600):
        before = time.process_time()
        time.sleep(0.05)
        if time.process_time() - before < 0.005:
            break
    else:
        pytest.fail("the process never became idle")
    assert working_threads() == 3


def forked(workers):
    return ProcessPoolExecutor(workers, multiprocessing.get_context("fork"))


@pytest.mark.parametrize("executor", [ThreadPoolExecutor, pytest.param(forked, marks=needs_fork)])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_other_threads_and_children_repeat_the_results_exactly(threads, executor):
    threads(3)
    expected = train()
    with executor(3) as workers:
        assert set(workers.map(train, range(6), timeout=120)) == {expected}
    assert train() == expected


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_has_workers_even_if_the_parent_was_using_its_own(threads):
    threads(2)
    working_threads()
    stop, x = threading.Event(), np.zeros((100_000, 2), I64)

    def keep_busy():
        while not stop.is_set():
            count_visits(1)(2, x, len(x))

    with ThreadPoolExecutor(1) as background:
        background.submit(keep_busy)
        try:
            for _ in range(3):
                with forked(1) as child:
                    assert child.submit(working_threads).result(120) == 2
        finally:
            stop.set()


def test_ctrl_c_stops_a_loop_and_leaves_the_pool_usable(threads):
    threads(2)
    x, kernel = np.zeros((100_000, 2), I64), count_visits(1)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.02, signal.raise_signal, [signal.SIGINT]).start()
        while True:
            kernel(2, x, len(x))
    assert (x == x[0]).all()
    assert working_threads() == 2


def test_small_stacks_and_an_exit_while_kernels_run():
    script = """
import threading
x, ready = np.ones((256, 512), np.float32), threading.Event()
def work():
    print(F.linear(x, x.T.copy()).data[0, 0], F.scaled_dot_product_attention(x, x, x).data[0, 0])
    ready.set()
    while True:
        F.linear(x, x.T)
threading.stack_size(128 << 10)
threading.Thread(target=work, daemon=True).start()
ready.wait()
"""
    assert python(script) == "512.0 1.0\n"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_full_disk_and_too_little_memory(monkeypatch, tmp_path):
    monkeypatch.setenv("DEZERO_HOME", str(tmp_path))
    script = """
import pathlib, resource
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
q, kv = np.ones((64, 8), np.float32), np.ones((1, 16), np.float32)
F.scaled_dot_product_attention(q, *[np.ones((5000, 8), np.float32)] * 2)
dezero.set_num_threads(64)  # more than there will be memory for
used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (60 << 20),) * 2)
for queries, keys in [(64, 10**7), (64, 10**5), (2048, 1000)]:
    q, kv = (np.broadcast_to(kv[0], (n, 16)) for n in (queries, keys))
    try:
        print(np.allclose(F.scaled_dot_product_attention(q, kv, kv).data, 1, atol=1e-4))
    except MemoryError:
        print("MemoryError")
"""
    assert python(script).split() == ["MemoryError", "True", "True"]
    assert not list((tmp_path / "compiled").iterdir())
