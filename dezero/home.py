"""The folder in which DeZero keeps downloads and compiled code."""

import os
from pathlib import Path


def home_folder() -> Path:
    """`$DEZERO_HOME`, or else `~/.dezero`."""
    return Path(os.environ.get("DEZERO_HOME") or "~/.dezero").expanduser().absolute()
