import gc
import re
import signal
from collections import Counter

import numpy as np
import pytest

import dezero


def pytest_configure():
    """A shell's background job ignores Ctrl-C, and a test that sends one would wait for ever."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """Or else each full garbage collection walks through all the tests and the peers' modules."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """Compiled code and downloads stay out of the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DEZERO_HOME", str(tmp_path_factory.mktemp("home")))
        yield


def pytest_terminal_summary(terminalreporter):
    """One line says why tests were skipped. `pytest -rs` lists them."""
    reasons, hint = Counter(), ""
    for report in terminalreporter.stats.get("skipped", []):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if missing := re.match(r"could not import '(\w+)", reason):
            reason, hint = f"needs {missing[1]}", " `make peers` installs the large libraries."
        reasons[reason] += 1
    if reasons:
        counts = "; ".join(f"{reason} ({count})" for reason, count in reasons.most_common())
        terminalreporter.write_line(f"Skipped: {counts}.{hint}")


@pytest.fixture
def threads():
    """`set_num_threads`, for one test."""
    before = dezero.get_num_threads()
    yield dezero.set_num_threads
    dezero.set_num_threads(before)
