"""Files of named arrays, `.npz` or `.safetensors`: written atomically and read with suspicion."""

import io
import math
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import numpy as np

from dezero import cuda, optional
from dezero.cuda import Array
from dezero.dtypes import storable

PathLike = str | os.PathLike[str]
File = PathLike | IO[bytes]

MAX_BYTES = 1 << 32
"""How many bytes of arrays one file may claim, unless its reader is given another limit."""

MAX_DEFLATE_RATIO = 1032
"""No zip or gzip stream unpacks to more than this multiple of its size."""

_HEADER_BYTES = 4096
# The book's package pickles None for a Parameter without data. Such a pickle ends like this.
_PICKLED_NONE = re.compile(rb"\](\x94|q.)Nat(\x94|q.)b\.\Z", re.DOTALL)
_NO_DATA = np.zeros(0, bool)  # stands for None, with no pickle
_SAFETENSORS_KINDS = {"C": "complex", "F": "float", "I": "int", "U": "uint"}


def user_path(path: PathLike) -> Path:
    """`path`, in which a leading `~` stands for the home folder."""
    return Path(os.path.expanduser(path))  # Path.expanduser refuses a name such as "~old.npz"


@contextmanager
def atomic_write(path: PathLike) -> Iterator[IO[bytes]]:
    """Open a binary file that replaces `path` only once the `with` block has succeeded.

    A process that is killed meanwhile leaves `path` as it was, and a hidden `.tmp` file beside it.
    """
    target = Path(os.path.realpath(user_path(path)))  # write through a link
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    temporary = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if target.is_file():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def save_arrays(path: File, arrays: Mapping[str, Array | None], compress: bool = False) -> None:
    """Write arrays, or None, under their names: as `.safetensors` by that suffix, else as `.npz`.

    No suffix is added to `path`, which may also be an open binary file.
    """
    values = {name: _NO_DATA if x is None else cuda.as_numpy(x) for name, x in arrays.items()}
    with ExitStack() as stack:
        file = (
            stack.enter_context(atomic_write(path)) if isinstance(path, str | os.PathLike) else path
        )
        if is_safetensors(path):
            dense = {name: np.asarray(x, order="C") for name, x in values.items()}
            library = optional.require("safetensors.numpy", "hub")
            file.write(library.save(dense, {"format": "pt"}))  # transformers 4 asks for that label
            return
        # Not np.savez, whose own arguments clash with arrays named "file" or "allow_pickle".
        method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
        archive = stack.enter_context(zipfile.ZipFile(file, "w", method, compresslevel=1))
        for name, x in values.items():
            with archive.open(name + ".npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, storable(x), allow_pickle=False)


def load_arrays(path: File, max_bytes: int = MAX_BYTES) -> dict[str, Array | None]:
    """All that a file holds, by name. See `ArrayFile` for what is refused."""
    with ArrayFile(path, max_bytes) as file:
        return {name: file.read(name) for name in file.layouts}


def is_safetensors(path: File) -> bool:
    """Whether the name ends in `.safetensors`, in any letter case."""
    return isinstance(path, str | os.PathLike) and Path(path).suffix.lower() == ".safetensors"


class Layout(NamedTuple):
    """What a file's header says of one array."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class ArrayFile:
    """An open file of arrays, of which only the headers have been read. Use it in a `with` block.

    Raises ValueError, before any array is allocated, for a foreign or truncated file, for pickled
    objects, and if the arrays add up to more than `max_bytes`.

    Attributes:
        layouts: The shape and dtype under each name; None where None was saved.
    """

    def __init__(self, path: File, max_bytes: int = MAX_BYTES) -> None:
        self.path = user_path(path) if isinstance(path, str | os.PathLike) else path
        self._safetensors = is_safetensors(path)
        self._faults: tuple[type[Exception], ...] = (
            ValueError,
            EOFError,
            zipfile.BadZipFile,
            zlib.error,
        )
        with ExitStack() as stack, self._explained():
            found = self._open_safetensors(stack) if self._safetensors else self._open_npz(stack)
            no_data = (_NO_DATA.shape, _NO_DATA.dtype)
            self.layouts = {name: None if x == no_data else x for name, x in found.items()}
            claimed = sum(layout.nbytes for layout in found.values() if layout)
            if claimed > max_bytes:
                raise ValueError(
                    f"its arrays take {claimed:,} bytes, past the limit max_bytes={max_bytes:,}. "
                    "If you trust the file, pass a larger max_bytes"
                )
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def read(self, name: str) -> Array | None:
        """The array of that name, as a writable NumPy array."""
        if self.layouts[name] is None:
            return None
        with self._explained():
            if self._safetensors:
                return np.require(self._source.get_tensor(name), requirements="W")
            with self._source.open(name + ".npy") as entry:
                x = np.lib.format.read_array(entry, allow_pickle=False)
            return x.astype(x.dtype.newbyteorder("="), copy=False)

    def read_rows(self, name: str, rows: slice) -> Array:
        """A part of an array in a `.safetensors` file. The rest is not read."""
        with self._explained():
            return self._source.get_slice(name)[rows]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self._faults as error:
            kind = ".safetensors" if self._safetensors else ".npz"
            raise ValueError(f"cannot read {self.path} as {kind}: {error}") from None

    def _open_safetensors(self, stack: ExitStack) -> dict[str, Layout | None]:
        library = optional.require("safetensors", "hub")
        self._faults += (library.SafetensorError,)
        self._source = stack.enter_context(library.safe_open(self.path, framework="np"))
        names = self._source.keys()
        return {name: _tensor_layout(name, self._source.get_slice(name)) for name in names}

    def _open_npz(self, stack: ExitStack) -> dict[str, Layout | None]:
        file = self.path
        if isinstance(file, str | os.PathLike):
            file = stack.enter_context(open(file, "rb"))  # noqa: SIM115
        room = file.seek(0, io.SEEK_END) * MAX_DEFLATE_RATIO
        self._faults += (RuntimeError, OSError)  # zipfile's words for a damaged directory
        self._source = archive = stack.enter_context(zipfile.ZipFile(file))
        entries = archive.infolist()
        if sum(entry.file_size for entry in entries) > room:
            raise ValueError("it claims more bytes than a file of its size can hold")
        return {entry.filename[:-4]: _entry_layout(archive, entry) for entry in entries}


def bfloat16() -> Any:
    """That type. The import also teaches its name to NumPy, and so to safetensors."""
    return optional.require("ml_dtypes", "hub").bfloat16


def _tensor_layout(name: str, tensor: Any) -> Layout:
    code = tensor.get_dtype()
    if code == "BF16":
        return Layout(tuple(tensor.get_shape()), np.dtype(bfloat16()))
    if not re.fullmatch(r"BOOL|[FIU](16|32|64)|[IU]8|C64", code):
        raise ValueError(f"{name} is of type {code}: convert it to float32 first")
    dtype = bool if code == "BOOL" else _SAFETENSORS_KINDS[code[0]] + code[1:]
    return Layout(tuple(tensor.get_shape()), np.dtype(dtype))


def _entry_layout(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Layout | None:
    name, suffix = entry.filename[:-4], entry.filename[-4:]
    if suffix != ".npy" or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"it holds {entry.filename}, which NumPy did not write")
    with archive.open(entry) as stream:
        head = io.BytesIO(stream.read(_HEADER_BYTES))
    short = np.lib.format.read_magic(head) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if short else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(head)
    if dtype.hasobject:
        if not shape and _PICKLED_NONE.search(head.read()):
            return None
        raise ValueError(f"{name} holds pickled objects, which are never loaded")
    layout, held = Layout(shape, dtype), entry.file_size - head.tell()
    if layout.nbytes != held or min(shape, default=0) < 0 or not dtype.itemsize:
        raise ValueError(f"{name} claims {dtype} of shape {shape}, but holds {held:,} bytes")
    return layout
