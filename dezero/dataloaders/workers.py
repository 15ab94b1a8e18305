"""Processes that read batches ahead of a loop.

cloudpickle carries the dataset over, with lambdas and the script's own classes.
Tasks go down a pipe. Batches come back as files in a private folder, so that a worker never waits
for the loop to take one. A worker ends when its pipe closes, so also if the loop is killed.
"""

import inspect
import itertools
import mmap
import os
import pickle
import queue
import random
import shutil
import tempfile
import threading
import traceback
import warnings
from collections import deque
from collections.abc import Generator, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

import cloudpickle
import numpy as np

from dezero.cuda import Array
from dezero.dataloaders import processes
from dezero.dataloaders.reading import (
    ITEM_NOTE,
    Reader,
    States,
    next_numbers,
    set_states,
)

BATCHES_AHEAD = 2  # for each worker
MIN_SHARED_BYTES = 1 << 20
"""Larger arrays in the dataset are mapped from one file, and not copied into each worker."""


def read_ahead(
    reader: Reader, tasks: Iterable[tuple[States, Array]], count: int
) -> Generator[tuple[Any, States], None, None]:
    """What `reader.read_from` gives for each task, in order, from `count` processes."""
    with ExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(prefix="dezero-", ignore_cleanup_errors=True)
        folder = Path(stack.enter_context(scratch))
        workers = [stack.enter_context(_Worker(folder)) for _ in range(count)]
        classes = _pack(reader, folder)  # while the workers start
        waiting: deque[tuple[_Worker, int, Array]] = deque()
        files = itertools.cycle(range(BATCHES_AHEAD * count + 1))  # writing over one is quickest
        for task, number, worker in zip(tasks, files, itertools.cycle(workers), strict=False):
            worker.send((number, *task))
            waiting.append((worker, number, task[1]))
            if len(waiting) > BATCHES_AHEAD * count:
                yield _Worker.receive(*waiting.popleft(), classes)
        while waiting:
            yield _Worker.receive(*waiting.popleft(), classes)


class _Worker:
    """The loop's end of one process."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.process = folder, processes.start(serve, str(folder))

    def __enter__(self) -> "_Worker":
        return self

    def __exit__(self, *error: Any) -> None:
        processes.stop(self.process)

    def send(self, task: Any) -> None:
        message = pickle.dumps(task)
        with suppress(OSError):  # it has died, which `receive` will report
            while message:
                message = message[self.process.stdin.write(message) :]

    def receive(self, number: int, indices: Array, classes: list[type]) -> tuple[Any, States]:
        if not self.process.stdout.read(1):
            raise RuntimeError(
                f"DataLoader: a worker died with exit code {self.process.wait()} while reading "
                f"the items {indices.tolist()}. It may have run out of memory"
            )
        with open(self.folder / str(number), "rb") as file:
            result, error, remarks = _BatchUnpickler(file, classes).load()
        for message, category, filename, line in remarks:
            warnings.warn_explicit(message, category, filename, line, registry=_warned)
        if error is not None:
            raise error
        return result


_warned: dict[Any, Any] = {}


# ---- What crosses between the processes


def _pack(reader: Reader, folder: Path) -> list[type]:
    """Write `reader` for the workers, and return the classes that went with it."""
    with open(folder / "reader", "wb") as file:
        pickler = _ReaderPickler(file, folder)
        try:
            pickler.dump(reader)
        except (pickle.PicklingError, TypeError) as error:
            raise TypeError(
                f"DataLoader: the dataset cannot be sent to workers: {error}. Open files and "
                "connections where an item is read, or use workers=0"
            ) from error
        classes = list(pickler.classes)
        pickler.dump((classes, list(pickler.generators)))
    return classes


def _global_generator(which: int) -> Any:
    functions: Any = np.random.rand, random.random
    return functions[which].__self__


def _is_large_array(x: Any) -> bool:
    is_array = type(x) in (np.ndarray, np.memmap)
    return is_array and x.nbytes >= MIN_SHARED_BYTES and not x.dtype.hasobject


def _map_array(*args: Any) -> Array:
    return np.asarray(np.memmap(*args))


class _ReaderPickler(cloudpickle.Pickler):
    def __init__(self, file: IO[bytes], folder: Path) -> None:
        super().__init__(file)
        self.paths = (folder / f"array{i}" for i in itertools.count())
        self.classes: list[type] = []
        self.generators: list[Any] = []

    def reducer_override(self, x: Any) -> Any:
        for which in range(2):  # `from random import random` must not get a copy of its own
            if x is _global_generator(which):
                return _global_generator, (which,)
        if isinstance(x, type):
            self.classes.append(x)
        elif isinstance(x, np.random.BitGenerator) or type(x) is random.Random:
            self.generators.append(x)
        elif isinstance(x, np.memmap) and isinstance(x.base, mmap.mmap) and x.mode != "c":
            if x.filename is not None:
                order = "F" if x.flags.fnc else "C"
                return _map_array, (x.filename, x.dtype, "c", x.offset, x.shape, order)
        elif _is_large_array(x):
            x.tofile(path := next(self.paths))
            return _map_array, (path, x.dtype, "c", 0, x.shape)
        return super().reducer_override(x)


class _BatchPickler(pickle.Pickler):
    """Refers to the loop's classes by number: a worker has only copies of the script's own."""

    def __init__(self, file: IO[bytes], classes: list[type]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.numbers = {id(cls): number for number, cls in enumerate(classes)}

    def persistent_id(self, x: Any) -> int | None:
        return self.numbers.get(id(x))


class _BatchUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], classes: list[type]) -> None:
        super().__init__(file)
        self.classes = classes

    def persistent_load(self, number: int) -> type:
        return self.classes[number]


# ---- In the worker


def serve(folder: str, pipe: IO[bytes], done: IO[bytes]) -> None:
    """A worker's whole life."""
    tasks: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, tasks, folder), daemon=True).start()
    reader, classes, generators = None, [], []
    while True:
        number, start, indices = tasks.get()
        path = Path(folder, str(number))
        try:
            if reader is None:
                with open(Path(folder, "reader"), "rb") as file:
                    unpickler = pickle.Unpickler(file)
                    reader, (classes, generators) = unpickler.load(), unpickler.load()
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("default")
                result = _read(reader, generators, start, indices)
            remarks = [(str(w.message), w.category, w.filename, w.lineno) for w in caught]
            _write(path, classes, (result, None, remarks))
        except Exception as error:
            with suppress(FileNotFoundError):  # The loop has gone, and the folder with it.
                _write(path, classes, (None, _explained(error, indices, path, classes), []))
        with suppress(OSError):  # Likewise. `_listen` is about to end this process.
            processes.report(done)


def _listen(pipe: IO[bytes], tasks: "queue.SimpleQueue[Any]", folder: str) -> None:
    try:
        while True:
            tasks.put(pickle.load(pipe))
    finally:  # the loop's process has gone without tidying up
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)


def _read(reader: Reader, generators: list[Any], start: States, indices: Array) -> Any:
    """Every worker has the same copy of a dataset's own generators, so each batch seeds them."""
    if not generators:
        return reader.read_from(start, indices)
    set_states(start)
    for i, generator in enumerate(generators):
        seed = [i, *next_numbers()]
        if isinstance(generator, random.Random):
            generator.seed(str(seed))
        else:
            generator.state = type(generator)(seed).state
    before = pickle.dumps(generators)
    batch, states = reader.read_from(start, indices)
    if pickle.dumps(generators) != before:
        warnings.warn(
            "DataLoader: the dataset draws from a generator of its own. Workers seed it anew for "
            "each batch, so batches differ from those with workers=0. Use np.random's functions",
            stacklevel=1,
        )
        states = next_numbers()[0], states[1]  # so that the next epoch gets other seeds
    return batch, states


def _write(path: Path, classes: list[type], answer: Any) -> None:
    with open(path, "r+b" if path.exists() else "wb") as file:
        _BatchPickler(file, classes).dump(answer)


def _explained(error: Exception, indices: Array, path: Path, classes: list[type]) -> Exception:
    """The error for the loop to raise. It names the item, and shows the worker's traceback."""
    trace = "".join(traceback.format_exception(error))
    named = [note for note in getattr(error, "__notes__", ()) if note.startswith(ITEM_NOTE)]
    where = named[-1] if named else f"{ITEM_NOTE}s {indices.tolist()}"
    message = f"{error} ({where})"
    try:
        _write(path, classes, error)
        with open(path, "rb") as file:
            _BatchUnpickler(file, classes).load()
    except Exception:  # not every exception survives pickling
        error = RuntimeError(f"{type(error).__name__}: {message}")
    else:
        if isinstance(error, OSError) and error.errno is not None:
            error.args = error.errno, f"{error.strerror} ({where})", *error.args[2:]
        elif len(error.args) <= 1 and not inspect.isfunction(type(error).__init__):
            error.args = (message,)
    error.add_note(f"In the worker:\n{trace}")
    return error
