"""Fetches files into the cache."""

import importlib
import sys
from pathlib import Path
from urllib.parse import urlsplit

from dezero.home import home_folder
from dezero.utils.storage import user_path


def cache_folder() -> Path:
    """`utils.cache_dir` if a program has assigned it, else `$DEZERO_HOME`, else `~/.dezero`."""
    assigned = vars(sys.modules["dezero.utils"]).get("cache_dir")
    return user_path(assigned).absolute() if assigned else home_folder()


def get_file(url: str, file_name: str | None = None, sha256: str | None = None) -> str:
    """The path of a file in the cache, which is downloaded unless it is there already.

    A download that fails leaves nothing behind, and raises an OSError that says where to put the
    file by hand.

    Args:
        url: Where to get it.
        file_name: Its name in the cache; by default, the last part of `url`.
        sha256: Its checksum. A cached file that has another is downloaded again.
    """
    name = file_name or urlsplit(url).path.rpartition("/")[2]
    if name in ("", ".", ".."):
        raise ValueError(f"get_file: {url} does not end in a file name: pass file_name")
    path = cache_folder() / user_path(name)
    pooch = importlib.import_module("pooch")  # slow to import
    try:
        pooch.retrieve(url, sha256, path.name, path.parent, progressbar=True)
    except (OSError, ValueError) as error:
        other = " The file that is there now has the wrong checksum." if path.exists() else ""
        raise OSError(
            f"could not download {url}. Get it another way and save it as {path}.{other}\n"
            f"The cause: {error}"
        ) from None
    return str(path)
