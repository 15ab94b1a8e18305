"""The number of threads, and where its default comes from."""

import os

import pytest

import dezero
from dezero.codegen import threads as module


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Sixteen cores and no limits. Gives the default count after the changes that it is passed."""
    for name in module.LIMIT_VARIABLES + module.RANKS_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(module, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(module, "CGROUP_ROOT", tmp_path)

    def default_count(files=(), own_cores=16, **variables):
        affinity = lambda process: range(16 if process else own_cores)  # noqa: E731
        monkeypatch.setattr(os, "sched_getaffinity", affinity, raising=False)
        for name, text in variables.items():
            monkeypatch.setenv(name, text)
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        return module.default_count()

    return default_count


VERSION_1 = {"own": "3:cpuset:/\n2:cpu,cpuacct:/docker/a", "cpu,cpuacct/cpu.cfs_period_us": "1000"}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, 16),
        ({"own_cores": 3}, 3),
        ({"OMP_NUM_THREADS": "4,2"}, 4),
        ({"OMP_NUM_THREADS": "64"}, 16),
        ({"OMP_NUM_THREADS": "4", "OPENBLAS_NUM_THREADS": " 2"}, 2),
        ({"OMP_NUM_THREADS": "many", "OPENBLAS_NUM_THREADS": "0"}, 16),
        ({"OMP_NUM_THREADS": "", "OPENBLAS_NUM_THREADS": "-1"}, 16),
        ({"MPI_LOCALNRANKS": "3"}, 5),
        ({"MPI_LOCALNRANKS": "32"}, 1),
        ({"MPI_LOCALNRANKS": "8", "OMP_NUM_THREADS": "4"}, 4),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2)"}, 4),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "4", "own_cores": 4}, 4),
        ({"files": {"own": "0::/", "cpu.max": "max 100000"}}, 16),
        ({"files": {"own": "0::/", "cpu.max": "250000 100000"}}, 3),
        ({"files": {"own": "0::/", "cpu.max": "400000 100000"}, "MPI_LOCALNRANKS": "2"}, 2),
        ({"files": {"own": "0::/a/b", "a/cpu.max": "10 100", "a/b/cpu.max": "800 100"}}, 1),
        ({"files": VERSION_1 | {"cpu,cpuacct/cpu.cfs_quota_us": "2000"}}, 2),
        ({"files": VERSION_1 | {"cpu,cpuacct/cpu.cfs_quota_us": "-1"}}, 16),
    ],
)
def test_the_default(machine, changes, expected):
    assert machine(**changes) == expected


def test_the_default_on_a_system_without_affinity(machine, monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 10, raising=False)
    assert module.default_count() == 10


def test_a_wrong_count_is_refused(threads):
    threads(5)
    for wrong in (0, -1, 10**30):
        with pytest.raises(ValueError, match="from 1 to"):
            dezero.set_num_threads(wrong)
    with pytest.raises(TypeError):
        dezero.set_num_threads(2.0)
    assert dezero.get_num_threads() == 5
