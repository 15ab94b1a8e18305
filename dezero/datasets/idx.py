"""Reads the IDX files in which MNIST and its relatives come."""

import gzip
import io
import math
import re
import zlib
from pathlib import Path

import numpy as np

from dezero.cuda import Array
from dezero.utils.storage import MAX_BYTES, MAX_DEFLATE_RATIO, PathLike, user_path

_DTYPES = {8: ">u1", 9: ">i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_CHUNK = 1 << 24
_AXES = {"images": 3, "labels": 1}


def read_idx(path: PathLike, max_bytes: int = MAX_BYTES) -> Array:
    """The array in an IDX file, which may be gzipped whatever its name says.

    Raises ValueError for a foreign or truncated file, and for an array past `max_bytes`.
    """
    with open(user_path(path), "rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
        room = file.seek(0, io.SEEK_END) * (MAX_DEFLATE_RATIO if zipped else 1)
        file.seek(0)
        try:
            return _parse(gzip.GzipFile(fileobj=file) if zipped else file, room, max_bytes)
        except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path} is not a whole IDX file: {error}") from None


def _parse(file: io.BufferedIOBase, room: int, max_bytes: int) -> Array:
    magic = file.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _DTYPES or not magic[3]:
        raise ValueError(f"it starts with {magic!r}")
    lengths = file.read(4 * magic[3])
    if len(lengths) < 4 * magic[3]:
        raise ValueError("it ends within its header")
    dtype, shape = np.dtype(_DTYPES[magic[2]]), tuple(np.frombuffer(lengths, ">u4").tolist())
    size = math.prod(shape) * dtype.itemsize
    if size > room:
        raise ValueError(f"its header claims {size:,} bytes, more than the file can hold")
    if size > max_bytes:
        raise ValueError(f"its header claims {size:,} bytes; the limit is max_bytes={max_bytes:,}")
    body = bytearray()  # grows with what the file really holds
    while len(body) <= size and (chunk := file.read(min(_CHUNK, size + 1 - len(body)))):
        body += chunk
    if len(body) != size:
        held = "more" if len(body) > size else f"{len(body):,}"
        raise ValueError(f"its header claims {size:,} bytes of data, but it holds {held}")
    return np.frombuffer(body, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def find_idx(folder: PathLike, train: bool, kind: str) -> Path | None:
    """The file of "images" or "labels" for one part of a dataset, or None.

    Names such as `train-images-idx3-ubyte.gz` match in any letter case, with any separators, with
    or without `.gz`, after a prefix, and up to two folders down. The test part is `t10k` or `test`.
    """
    part = "train" if train else "(?:t10k|test)"
    name = re.compile(
        rf"(.*?){part}[-_. ]*{kind}(?:[-_. ]*idx\d?)?(?:[-_. ]*ubyte)?(?:\.gz)?", re.I
    )
    for pattern in ("*", "*/*", "*/*/*"):
        found: dict[tuple[Path, str], Path] = {}
        for path in sorted(user_path(folder).glob(pattern)):
            if (match := name.fullmatch(path.name)) and path.is_file() and path.name[0] != ".":
                found.setdefault((path.parent, match[1].lower()), path)  # packed or not: the same
        if len(found) > 1:
            paths = ", ".join(map(str, found.values()))
            raise ValueError(f"{folder} holds several datasets ({paths}): give the folder of one")
        if found:
            return found.popitem()[1]
    return None


def load_idx(folder: PathLike, train: bool = True) -> tuple[Array, Array]:
    """The images (N, H, W) and labels (N,) of the training or the test part in `folder`."""
    if not user_path(folder).is_dir():
        raise FileNotFoundError(f"{folder} is not a folder")
    paths = []
    for kind in _AXES:
        path = find_idx(folder, train, kind)
        if path is None:
            wanted = idx_name(train, kind)
            raise FileNotFoundError(f"{folder} has no file {wanted} or {wanted}.gz")
        paths.append(path)
    return read_idx_pair(*paths)


def idx_name(train: bool, kind: str) -> str:
    """The usual name of the unpacked file of "images" or "labels"."""
    return f"{'train' if train else 't10k'}-{kind}-idx{_AXES[kind]}-ubyte"


def read_idx_pair(images_path: Path, labels_path: Path) -> tuple[Array, Array]:
    """The images (N, H, W) in one file and their labels (N,) in another."""
    images, labels = read_idx(images_path), read_idx(labels_path)
    for path, array, kind in (images_path, images, "images"), (labels_path, labels, "labels"):
        if array.ndim != _AXES[kind]:
            raise ValueError(
                f"{path} holds shape {array.shape}, but {kind} have {_AXES[kind]} axes"
            )
    if len(images) != len(labels):
        raise ValueError(f"{images_path} has {len(images)} images, but {len(labels)} labels")
    return images, labels
