import numpy as np
import pytest


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)
