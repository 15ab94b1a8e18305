"""Starts a worker's process, with one pipe to it and one back.

A fresh Python works on every system, and unlike `multiprocessing` it does not run the user's script
again. But it spends half a second on imports, in every epoch. A fork takes a few milliseconds, and
is safe only on Linux and only if no other thread was running, which might have held a lock.
"""

import gc
import os
import signal
import subprocess
import sys
import warnings
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from dezero import optional
from dezero.codegen.threads import set_num_threads

Serve = Callable[[str, IO[bytes], IO[bytes]], None]

MAY_FORK = sys.platform == "linux" and not optional.under_mpi()

# Ctrl-C is for the loop to handle. The pipes move aside before any code can print into them.
_PROGRAM = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
tasks, done = open(os.dup(0), "rb"), open(os.dup(1), "wb", 0)
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.dup2(2, 1)
import importlib
getattr(importlib.import_module(sys.argv[1]), sys.argv[2])(sys.argv[3], tasks, done)
"""

_open_pipes: weakref.WeakSet[Any] = weakref.WeakSet()
"""A fork must close its copies of these, or their workers would not notice the loop's death."""


def start(serve: Serve, argument: str) -> Any:
    """A process like a `subprocess.Popen`, which runs `serve(argument, its input, its output)`."""
    process = (_forked(serve, argument) if MAY_FORK else None) or _fresh(serve, argument)
    _open_pipes.add(process.stdin)
    return process


def _fresh(serve: Serve, argument: str) -> Any:
    settings = {k: v for k, v in os.environ.items() if k not in optional.MPI_VARIABLES}
    package_folder = str(Path(optional.__file__).parent.parent)
    settings["PYTHONPATH"] = os.pathsep.join([*map(os.path.abspath, sys.path), package_folder])
    settings |= {f"{pool}_NUM_THREADS": "1" for pool in ("OMP", "OPENBLAS", "MKL")}
    command = [
        sys.executable,
        "-P",
        "-u",
        "-c",
        _PROGRAM,
        serve.__module__,
        serve.__name__,
        argument,
    ]
    return subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=settings)


class _Fork:
    """As much of a Popen as a worker needs."""

    def __init__(self, pid: int, stdin: IO[bytes], stdout: IO[bytes]) -> None:
        self.pid, self.stdin, self.stdout = pid, stdin, stdout
        self.returncode: int | None = None

    def kill(self) -> None:
        if self.returncode is None:
            os.kill(self.pid, signal.SIGKILL)

    def wait(self) -> int:
        if self.returncode is None:
            self.returncode = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return self.returncode


def _forked(serve: Serve, argument: str) -> _Fork | None:
    """None if other threads run. That shows only afterwards: a fork stops the BLAS's and ours."""
    if not os.path.isdir("/proc/self/task") or signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
        return None
    _flush()
    tasks, stdin, stdout, done = (*_pipe(), *_pipe())
    try:
        with warnings.catch_warnings(action="ignore"):  # of forking beside threads
            pid = os.fork()
    except OSError:  # a large process may be refused the memory for a copy
        return None
    if not pid:
        try:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            gc.freeze()  # the loop's garbage may have finalizers, which are not ours to run
            for pipe in (stdin, stdout, *_open_pipes):
                pipe.close()
            if tasks.read(1):
                set_num_threads(1)
                serve(argument, open(tasks.fileno(), "rb", closefd=False), done)  # noqa: SIM115
        finally:
            os._exit(1)
    tasks.close()
    done.close()
    process = _Fork(pid, stdin, stdout)
    if len(os.listdir("/proc/self/task")) == 1:
        stdin.write(b".")
        return process
    stop(process)
    return None


def _pipe() -> tuple[IO[bytes], IO[bytes]]:
    reader, writer = os.pipe()
    return open(reader, "rb", 0), open(writer, "wb", 0)


def _flush() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()


def report(done: IO[bytes]) -> None:
    """In a worker: a task is finished. What it has printed goes out first."""
    _flush()
    done.write(b".")


def stop(process: Any) -> None:
    """End a process at once."""
    process.kill()
    process.wait()
    process.stdin.close()
    process.stdout.close()
