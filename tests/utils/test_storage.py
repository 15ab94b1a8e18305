import io
import os
import pickle
import signal
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

from dezero.utils.storage import ArrayFile, atomic_write, load_arrays, save_arrays

ARRAYS = {
    "a/W": np.arange(6, dtype=np.float32).reshape(2, 3).T,
    "scalar": np.array(2.5),
    "file": np.arange(10)[::3],
    "allow_pickle": np.array([True, False]),
    "重み": np.zeros((0, 3), np.float16),
}


@pytest.fixture(params=["npz", "safetensors", "SafeTensors"])
def path(request, tmp_path):
    if request.param != "npz":
        pytest.importorskip("safetensors")
    return tmp_path / f"arrays.{request.param}"


def forged(path, shape, body=b""):
    entry = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(entry, header)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("W.npy", entry.getvalue() + body)
    return path


def test_round_trip(path):
    save_arrays(path, {**ARRAYS, "lazy": None})
    loaded = load_arrays(path)
    assert loaded.pop("lazy") is None
    assert loaded.keys() == ARRAYS.keys()
    for name, x in loaded.items():
        np.testing.assert_array_equal(x, ARRAYS[name], strict=True)
        assert x.flags.writeable
    assert list(path.parent.iterdir()) == [path]


def test_numpy_reads_what_we_write_and_the_reverse():
    ours, theirs = io.BytesIO(), io.BytesIO()
    save_arrays(ours, ARRAYS, compress=True)
    ours.seek(0)
    np.testing.assert_array_equal(np.load(ours)["a/W"], ARRAYS["a/W"])
    np.savez_compressed(theirs, big_endian=np.arange(3, dtype=">f4"), lazy=None)
    loaded = load_arrays(theirs)
    np.testing.assert_array_equal(loaded["big_endian"], np.arange(3, dtype="f4"), strict=True)
    assert loaded["lazy"] is None


def test_the_limit_counts_all_arrays(path):
    save_arrays(path, {"a": np.zeros(100), "b": np.zeros(100)})
    assert len(load_arrays(path, max_bytes=1600)) == 2
    with pytest.raises(ValueError, match="1,600 bytes.*max_bytes=1,599"):
        ArrayFile(path, max_bytes=1599)


def test_a_small_file_of_large_arrays_is_refused_before_allocation(tmp_path):
    path = forged(tmp_path / "w.npz", (5_000_000,), bytes(20_000_000))
    tracemalloc.start()
    with pytest.raises(ValueError, match="max_bytes"):
        load_arrays(path, max_bytes=10**7)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**6


@pytest.mark.parametrize("shape", [(10**12,), (2,), (-1, -1)])
def test_a_header_that_lies(tmp_path, shape):
    with pytest.raises(ValueError, match="W claims"):
        ArrayFile(forged(tmp_path / "w.npz", shape, bytes(4)))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    trap = Trap(tmp_path / "sprung")
    np.savez(tmp_path / "entry.npz", W=np.array(trap, object))
    (tmp_path / "whole.npz").write_bytes(pickle.dumps(trap))
    with pytest.raises(ValueError, match="pickled"):
        load_arrays(tmp_path / "entry.npz")
    with pytest.raises(ValueError, match="not a zip"):
        load_arrays(tmp_path / "whole.npz")
    assert not trap.path.exists()


def test_truncated_files_are_named(path):
    save_arrays(path, ARRAYS)
    whole = path.read_bytes()
    for length in (0, 5, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=path.name):
            load_arrays(path)


@pytest.mark.parametrize("compress", [False, True])
def test_a_damaged_byte_never_gives_other_values(compress):
    file, x = io.BytesIO(), np.arange(4.0)
    save_arrays(file, {"x": x}, compress)
    for position in range(file.tell()):
        damaged = bytearray(file.getvalue())
        damaged[position] ^= 0x55
        try:
            loaded = load_arrays(io.BytesIO(damaged))
        except ValueError:
            continue
        assert all(np.array_equal(value, x) for value in loaded.values())


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing(tmp_path):
    path = tmp_path / "f"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "f"
    path.write_bytes(b"old")
    code = """
import os, sys
from dezero.utils.storage import atomic_write
with atomic_write(sys.argv[1]) as file:
    file.write(bytes(100_000))
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() == b"old"


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_links_and_permissions_are_kept(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (b"new", 0o600)


def test_missing_folder_and_missing_file(path):
    with pytest.raises(FileNotFoundError, match="no folder"):
        save_arrays(path.parent / "absent" / path.name, ARRAYS)
    with pytest.raises(FileNotFoundError):
        load_arrays(path)
