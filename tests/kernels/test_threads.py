"""Tuned kernels beside threads, after a fork, and with nowhere to cache."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import dezero
import dezero.functions as F
from tests.kernels.compare import needs_numba

pytestmark = needs_numba


def train(seed):
    """Large enough for threads, both in BLAS and in the kernels."""
    rng, model = np.random.default_rng(seed), dezero.Model()
    x, W = rng.normal(size=(2, 400, 400)).astype(np.float32) / 10
    model.W = dezero.Parameter(W)
    optimizer = dezero.optimizers.Adam().setup(model)
    for _ in range(5):
        model.cleargrads()
        F.softmax_cross_entropy(F.relu(x @ model.W), np.arange(400)).backward()
        optimizer.update()
    return model.W.data.tobytes()


def forked(workers):
    return ProcessPoolExecutor(workers, multiprocessing.get_context("fork"))


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, forked])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_workers_repeat_the_main_thread_exactly(pool):
    expected = list(map(train, range(6)))
    with pool(3) as workers:
        assert list(workers.map(train, range(6), timeout=120)) == expected
    assert train(0) == expected[0]


def test_kernels_work_with_nowhere_to_cache():
    script = """
import numba.core.caching, numpy as np, dezero
def refuse(self):
    raise PermissionError
numba.core.caching._CacheLocator.ensure_cache_path = refuse
print(dezero.functions.relu(np.full(50_000, -1.0)).sum(), dezero.kernels.activation.relu.tuned)
"""
    root, environment = Path(dezero.__file__).parent.parent, {**os.environ, "DEZERO_FAST": "1"}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=root, env=environment)
    assert output.startswith(b"variable(0.0) {'cpu'")
