import pytest

from dezero.kernels.dispatch import load_tuned


@pytest.fixture
def replayed(monkeypatch):
    """Run compiled functions on NumPy, which spares the tests of capture the wait for LLVM."""
    load_tuned("cpu")  # whose answer is kept, and must not depend on the order of the tests
    monkeypatch.setenv("DEZERO_FAST", "0")
