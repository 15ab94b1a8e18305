import hashlib
from pathlib import Path

import pytest

from dezero import utils

BODY = b"some bytes" * 1000
SHA256 = hashlib.sha256(BODY).hexdigest()


def test_a_file_is_downloaded_once_with_a_progress_bar(server, capsys):
    server.files["a/w.npz"] = BODY
    paths = [utils.get_file(server.url + "a/w.npz?raw=1") for _ in range(2)]
    assert paths == [str(server.cache / "w.npz")] * 2
    assert Path(paths[0]).read_bytes() == BODY
    assert len(server.requests) == 1
    assert "100%" in capsys.readouterr().err


def test_a_damaged_copy_is_downloaded_again(server):
    server.files["f"] = BODY
    path = Path(utils.get_file(server.url + "f", "other name", SHA256))
    path.write_bytes(b"damaged")
    utils.get_file(server.url + "f", "other name", SHA256)
    assert (path.name, path.read_bytes()) == ("other name", BODY)


@pytest.mark.parametrize("fault", ["missing", "cut short", "altered"])
def test_a_failure_leaves_nothing_and_says_which_file_goes_where(server, fault):
    server.files = {} if fault == "missing" else {"f": BODY[1:]}
    server.withheld = fault == "cut short"
    with pytest.raises(OSError) as error:
        utils.get_file(server.url + "f", sha256=SHA256 if fault == "altered" else None)
    assert server.url + "f" in str(error.value) and str(server.cache / "f") in str(error.value)
    assert not list(server.cache.iterdir())


@pytest.mark.parametrize("tail", ["", "a/.."])
def test_an_address_without_a_name(server, tail):
    with pytest.raises(ValueError, match="file_name"):
        utils.get_file(server.url + tail)


def test_cache_dir(server, monkeypatch, tmp_path):
    assert utils.cache_dir == str(server.cache)
    monkeypatch.delenv("DEZERO_HOME")
    assert utils.cache_dir == str(Path.home() / ".dezero")
    monkeypatch.setitem(vars(utils), "cache_dir", str(tmp_path / "mine"))
    server.files["f"] = BODY
    assert utils.get_file(server.url + "f") == str(tmp_path / "mine" / "f")
