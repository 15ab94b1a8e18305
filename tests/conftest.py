import numpy as np
import pytest


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """Compiled code and downloads stay out of the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DEZERO_HOME", str(tmp_path_factory.mktemp("home")))
        yield
