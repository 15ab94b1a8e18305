"""Object code on disk, under the hash of everything that it was made from.

So an entry is never stale. A checksum exposes a damaged one, and a rename keeps readers from
seeing half of one. The cache only saves time: a folder that cannot be used is no error.
"""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Callable
from pathlib import Path

from dezero.home import home_folder

MAX_ENTRIES = 1000


def cached(source: str, make: Callable[[], bytes]) -> bytes:
    """What `make()` gives for `source`, from the disk if it is there."""
    key = hashlib.sha256(source.encode())
    try:
        path = home_folder() / "compiled" / f"{key.hexdigest()}.o"
    except (RuntimeError, OSError):  # a user without a home, or a working folder that is gone
        return make()

    def checksum(code: bytes) -> bytes:
        return hashlib.sha256(key.digest() + code).digest()

    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        stored, code = entry[: key.digest_size], entry[key.digest_size :]
        if stored == checksum(code):
            return code
    code = make()
    with contextlib.suppress(OSError):
        _write(path, checksum(code) + code)
        for old in sorted(path.parent.glob(f"{'?' * 64}.o"), key=os.path.getmtime)[:-MAX_ENTRIES]:
            old.unlink()
    return code


def _write(path: Path, entry: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(entry)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
