import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dezero
from dezero.distributed import DataParallel, ShardedLoader
from tests.distributed import programs

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
PROGRAMS = [
    "lazy_layers",
    "hooks_rates_and_uneven_batches",
    "rank_0_looks_first",
    "mixed_widths_in_many_buffers",
    "unused_parameters",
    "a_layer_added_later",
    "fit",
    "compiled_fit",
    "ignored_rows",
    "saving_on_rank_0_alone",
    "resuming",
    *["on_the_gpu"] * dezero.cuda.gpu_enable,
]


def mpiexec(*args):
    pytest.importorskip("mpi4py")
    if MPIEXEC is None:
        pytest.skip("needs mpiexec")
    return subprocess.run(
        [MPIEXEC, "-n", "2", sys.executable, *args],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "MPIEXEC_TIMEOUT": "60"},
        capture_output=True,
        text=True,
    )


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    result = mpiexec("-m", programs.__name__, folder, *PROGRAMS)
    assert result.returncode == 0, result.stderr
    return folder, result.stderr


@pytest.mark.parametrize("name", PROGRAMS)
def test_two_ranks_match_one_process(name, job, tmp_path):
    first, second = (np.load(job[0] / f"{name}{rank}.npy") for rank in range(2))
    assert_array_equal(first, second)
    exact = name == "resuming"
    assert_allclose(first, getattr(programs, name)(tmp_path), rtol=0, atol=0 if exact else 1e-5)


def test_only_one_rank_shows_progress(job):
    assert job[1].count(" 0/9 ") == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("failing", "a fault of rank 1"),
        ("compiling_the_update", "CompileError: DataParallel.update cannot be compiled"),
        ("leaving", "rank 1 is at 'the end of the program'"),
        ("different_data", "rank 1 is at 'a new epoch of 20 samples"),
    ],
)
def test_trouble_on_one_rank_ends_the_job(name, message, tmp_path):
    result = mpiexec("-m", programs.__name__, tmp_path, name)
    assert result.returncode == 1
    assert message in result.stderr


def test_an_exception_before_mpi_has_started_ends_the_job(tmp_path):
    program = (
        f"import os, dezero; os.mkdir({str(tmp_path / 'once')!r}); dezero.distributed.total(1)"
    )
    result = mpiexec("-c", program)
    assert result.returncode and "FileExistsError" in result.stderr
    assert "timed out" not in (result.stdout + result.stderr).lower()


def test_one_process_needs_no_mpi():
    assert (dezero.distributed.rank(), dezero.distributed.size()) == (0, 1)
    assert "mpi4py.MPI" not in sys.modules


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="wraps an optimizer"):
        DataParallel(dezero.Layer())
    with pytest.raises(ValueError, match="samples must be a count"):
        DataParallel(dezero.optimizers.SGD()).update(-1)
    with pytest.raises(TypeError, match="subclass of ShardedLoader"):
        ShardedLoader.of(type("Own", (dezero.DataLoader,), {})([(0, 0)], 1))
