"""The cache of object code, with entries that are stale, damaged or written at the same time."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dezero.codegen.cpu import cache, library
from tests.codegen.cpu.helpers import assert_native_matches, normal


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DEZERO_HOME", str(tmp_path))
    return tmp_path / "compiled"


def test_a_second_compile_loads_the_first(monkeypatch):
    assert_native_matches(np.exp, normal(5))
    monkeypatch.setattr(library, "_object_code", None)
    assert_native_matches(np.exp, normal(5))


def test_code_for_another_processor_is_not_loaded(folder, monkeypatch):
    assert_native_matches(np.exp, normal(5))
    before = set(folder.iterdir())
    monkeypatch.setattr(library, "_CPU", "generic")
    assert_native_matches(np.exp, normal(5))
    assert set(folder.iterdir()) > before


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:10], lambda b: b[:-1], lambda b: b[:-1] + b"?"]
)
def test_a_damaged_entry_is_made_again(folder, damage):
    cache.cached("source", lambda: b"first")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.cached("source", lambda: b"second") == b"second"
    assert cache.cached("source", lambda: b"third") == b"second"


def test_an_entry_under_the_wrong_name_is_not_used(folder):
    cache.cached("a", lambda: b"code of a")
    cache.cached("b", lambda: b"code of b")
    first, second = folder.iterdir()
    entries = first.read_bytes(), second.read_bytes()
    second.write_bytes(entries[0])
    first.write_bytes(entries[1])
    assert cache.cached("a", lambda: b"code of a") == b"code of a"


def test_concurrent_writers_leave_one_whole_entry(folder):
    codes = [bytes([i]) * (100_000 * i) for i in range(1, 17)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda code: cache.cached("source", lambda: code), codes))
    assert set(results) <= set(codes)
    assert len(list(folder.iterdir())) == 1
    assert cache.cached("source", lambda: b"again") in codes


def test_a_folder_that_cannot_be_made_is_no_error(folder):
    folder.write_text("a file")
    assert cache.cached("source", lambda: b"code") == b"code"


def test_the_cache_is_bounded_and_removes_only_its_own_files(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 3)
    folder.mkdir()
    (folder / "mine.o").write_text("kept")
    for i in range(6):
        cache.cached(str(i), lambda: b"code")
    assert len(list(folder.iterdir())) == 4
    assert (folder / "mine.o").exists()
