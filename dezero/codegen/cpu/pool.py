"""The thread pool, as native code: `launch` runs the parts of one kernel call.

Each worker has a mailbox. The caller posts to the mailboxes, runs part 0, and then takes back any
part that no worker has begun. So a call never waits for a thread that is asleep, has lost its core
or does not exist, and the parts, and with them the results, are the same whoever runs them.

Threads and locks are those of Python's C API, which is the same on every system. The workers never
touch the interpreter, so they need no GIL and do not hold up its exit.
"""

import sys
from typing import Any

from llvmlite import ir

from dezero.codegen.cpu.code import ADDRESS, CACHE_LINE, INT, INT32, Code, Integer, KernelCode
from dezero.codegen.threads import MAX_THREADS

SPINS = 4000
"""How often a thread looks at its empty mailbox before it sleeps. That takes a few milliseconds,
which bridges the Python code between kernels. Between looks it yields its core to any other thread.
"""

YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"

# The pool's state is rows of words, far enough apart to share no cache line. The first row holds
# these fields, and each of the others is a mailbox. Mailbox 0 is the caller's.
ROW_WORDS = 16
STATE_WORDS = (1 + MAX_THREADS) * ROW_WORDS
BUSY, WORKERS, RUNNING, RECORD, ARGUMENTS, PARTS, SCRATCH, TASKS_TAKEN, SPARE = range(9)
EMPTY, POSTED, ASLEEP = range(3)

VOID, WORDS = ir.VoidType(), INT.as_pointer()


class _PoolCode(Code):
    """A function with access to the pool's state."""

    def __init__(self, module: ir.Module, name: str, result: ir.Type, *args: ir.Type) -> None:
        super().__init__(module, name, ir.FunctionType(result, args))

    def field(self, index: Any) -> Any:
        return self.gep(self.module.globals["pool"], [INT(0), Integer(self, index)])

    def get(self, index: Any) -> Integer:
        return Integer(self, self.load(self.field(index)))

    def set(self, index: Any, value: Any) -> None:
        self.store(Integer(self, value), self.field(index))

    def mailbox(self, thread: Any) -> Any:
        return self.field((thread + 1) * ROW_WORDS)

    def lock(self, thread: Any) -> Any:
        """The place of the lock that a thread sleeps on."""
        return self.bitcast(self.field((thread + 1) * ROW_WORDS + 1), ADDRESS.as_pointer())

    def change(self, word: Any, old: int, new: int) -> Any:
        """Atomically replace `old` by `new`, and tell whether the word held `old`."""
        return self.extract_value(self.cmpxchg(word, INT(old), INT(new), "seq_cst"), 1)

    def post(self, thread: Any) -> None:
        before = Integer(
            self, self.atomic_rmw("xchg", self.mailbox(thread), INT(POSTED), "seq_cst")
        )
        with self.if_then(before.equals(ASLEEP)):
            self.external("PyThread_release_lock", VOID, self.load(self.lock(thread)))

    def wait(self, thread: Any) -> None:
        self.external("wait_for_post", VOID, Integer(self, thread))

    def sleep(self, lock: Any) -> None:
        self.external("PyThread_acquire_lock", INT32, lock, INT32(1))

    def run_part(self, record: Any, arguments: Any, part: Any, *rest: Any) -> None:
        kernel = self.inttoptr(self.load(record), KernelCode.SIGNATURE.as_pointer())
        parts, scratch, tasks_taken = rest
        own = self.inttoptr(scratch + part * self.scratch_bytes(record), ADDRESS)
        self.call(kernel, [arguments, part, parts, own, tasks_taken])

    def scratch_bytes(self, record: Any) -> Integer:
        return Integer(self, self.load(self.gep(record, [INT(1)])))

    def run_posted_part(self, part: Any) -> None:
        record, arguments = (self.inttoptr(self.get(i), WORDS) for i in (RECORD, ARGUMENTS))
        rest = self.get(PARTS), self.get(SCRATCH), self.field(TASKS_TAKEN)
        self.run_part(record, arguments, Integer(self, part), *rest)
        self.report()

    def report(self) -> None:
        """Count one part as done. The last one wakes the caller."""
        running = Integer(self, self.atomic_rmw("sub", self.field(RUNNING), INT(1), "seq_cst"))
        with self.if_then(running.equals(1)):
            self.post(0)

    def swap_spare(self, block: Any) -> Integer:
        return Integer(self, self.atomic_rmw("xchg", self.field(SPARE), block, "seq_cst"))

    def free_block(self, block: Integer) -> None:
        self.external("PyMem_RawFree", VOID, self.inttoptr(block, ADDRESS))

    def take_block(self, size: Integer) -> Integer:
        """The address of scratch memory, or 0 if `size` is. Without memory, `launch` gives 1.

        The last block is kept as a spare, to save page faults. Its first word is its size.
        """
        self.store(INT(0), result := self.reserve(INT))
        with self.if_then(size > 0):
            self.store(spare := self.swap_spare(INT(0)), result)
            header = self.select(spare.equals(0), result, self.inttoptr(spare, WORDS))
            with self.if_then(size > self.load(header)):
                self.free_block(spare)
                new = self.external("PyMem_RawMalloc", WORDS, size + 8 + CACHE_LINE)
                with self.if_then(self.icmp_unsigned("==", new, WORDS(None))):
                    self.ret(INT(1))
                self.store(size, new)
                self.store(self.ptrtoint(new, INT), result)
        return Integer(self, self.load(result))

    def release_workers(self) -> None:
        self.store_atomic(INT(0), self.field(BUSY), "release", 8)


def emit_pool(module: ir.Module) -> None:
    """Add the pool's state, and the functions `launch` and `stop_workers`."""
    state = ir.GlobalVariable(module, ir.ArrayType(INT, STATE_WORDS), "pool")
    state.initializer, state.align = state.value_type(None), 8 * ROW_WORDS
    for emit in (_emit_wait, _emit_worker, _emit_start_workers, _emit_stop_workers, _emit_launch):
        emit(module)


def _emit_wait(module: ir.Module) -> None:
    """`wait_for_post(thread)` returns once it has taken a post from that thread's mailbox."""
    code = _PoolCode(module, "wait_for_post", VOID, INT)
    code.function.attributes.add("noinline")
    thread = Integer(code, code.function.args[0])
    mailbox = code.mailbox(thread)
    with code.loop_while(lambda: ir.IntType(1)(1)):
        with code.repeat(0, SPINS):
            posted = Integer(code, code.load_atomic(mailbox, "monotonic", 8)).equals(POSTED)
            with code.if_then(posted), code.if_then(code.change(mailbox, POSTED, EMPTY)):
                code.ret_void()
            code.external(YIELD, INT32)
        with code.if_then(code.change(mailbox, EMPTY, ASLEEP)):
            code.sleep(code.load(code.lock(thread)))
    code.unreachable()


def _emit_worker(module: ir.Module) -> None:
    """`work(thread)` runs part number `thread` of each call. A post without a kernel ends it."""
    code = _PoolCode(module, "work", VOID, INT)
    thread = Integer(code, code.function.args[0])

    def has_work() -> Any:
        code.wait(thread)
        return code.get(RECORD).differs(0)

    with code.loop_while(has_work):
        code.run_posted_part(thread)
    code.report()
    code.ret_void()


def _emit_start_workers(module: ir.Module) -> None:
    """`start_workers(parts)` starts the missing workers, as far as the system allows."""
    code = _PoolCode(module, "start_workers", VOID, INT)
    with code.repeat(0, code.function.args[0]) as thread:
        with code.if_then(code.icmp_unsigned("==", code.load(code.lock(thread)), ADDRESS(None))):
            lock = code.external("PyThread_allocate_lock", ADDRESS)
            with code.if_then(code.icmp_unsigned("==", lock, ADDRESS(None))):
                code.ret_void()
            code.sleep(lock)  # the first time only closes it
            code.store(lock, code.lock(thread))
        with code.if_then(thread > code.get(WORKERS)):
            # The result is a C long, which has 32 bits on Windows.
            name = code.external("PyThread_start_new_thread", INT32, module.globals["work"], thread)
            with code.if_then(code.icmp_signed("==", name, INT32(-1))):
                code.ret_void()
            code.set(WORKERS, thread)
    code.ret_void()


def _emit_stop_workers(module: ir.Module) -> None:
    """`stop_workers()` ends the workers unless they are in use, and tells how many it ended."""
    code = _PoolCode(module, "stop_workers", INT)
    with code.if_then(code.change(code.field(BUSY), 0, 1)):
        workers = code.get(WORKERS)
        with code.if_then(workers > 0):
            for field, value in {RECORD: 0, RUNNING: workers, WORKERS: 0}.items():
                code.set(field, value)
            with code.repeat(1, workers + 1) as thread:
                code.post(thread)
            code.wait(0)
        code.release_workers()
        code.ret(workers)
    code.ret(INT(0))


def _emit_launch(module: ir.Module) -> None:
    """`launch(record, arguments, most parts)` gives 0, or 1 if there is no memory for scratch."""
    code = _PoolCode(module, "launch", INT, WORDS, WORDS, INT)
    code.function.attributes.add("noinline")
    record, arguments, wanted = code.function.args
    threads = code.load(ir.GlobalVariable(module, INT, "dezero_thread_count"))
    parts = code.larger(code.smaller(wanted, threads), 1)
    block = code.take_block(parts * code.scratch_bytes(record))
    scratch = (block + 8 + CACHE_LINE) // CACHE_LINE * CACHE_LINE

    def finish() -> None:
        with code.if_then(block.differs(0)):
            code.free_block(code.swap_spare(block))
        code.ret(INT(0))

    with code.if_then(parts > 1), code.if_then(code.change(code.field(BUSY), 0, 1)):
        with code.if_then(code.get(WORKERS) < parts - 1):
            code.external("start_workers", VOID, parts)
        call = {RECORD: code.ptrtoint(record, INT), ARGUMENTS: code.ptrtoint(arguments, INT)}
        call |= {PARTS: parts, RUNNING: parts, SCRATCH: scratch, TASKS_TAKEN: 0}
        for field, value in call.items():
            code.set(field, value)
        with code.repeat(0, parts) as thread:
            code.post(thread)
        with code.repeat(0, parts) as thread:
            taken_back = code.change(code.mailbox(thread), POSTED, EMPTY)
            with code.if_then(taken_back):
                code.run_posted_part(thread)
        code.wait(0)
        code.release_workers()
        finish()
    # One part, or another Python thread has the workers.
    code.store(INT(0), tasks_taken := code.reserve(INT))
    with code.repeat(0, parts) as part:
        code.run_part(record, arguments, part, parts, scratch, tasks_taken)
    finish()
