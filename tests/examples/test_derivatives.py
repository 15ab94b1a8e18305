"""The examples of differentiating NumPy code."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def printed(tmp_path, monkeypatch, capsys):
    """Runs an example in an empty folder, and gives the decimal numbers that it prints."""

    def run(name, *packages):
        for package in packages:
            pytest.importorskip(package)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, "--quick"])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return [float(n) for n in re.findall(r"-?\d+\.\d{3,}", capsys.readouterr().out)]

    return run


def test_the_field_has_the_exact_derivative(printed):
    slope, root = (np.cos(0.4) - np.sin(0.4)) * np.exp(0.4), np.sqrt(1.2 + np.sin(3))
    expected = [slope, slope, slope, root, np.cos(3) / (2 * root)]
    assert printed("field.py") == pytest.approx(expected, abs=1e-8)


def test_the_gaussian_process_finds_the_noise_and_the_curve(printed, tmp_path):
    *_, noise, error, distance = printed("gaussian_process.py", "scipy", "matplotlib")
    assert abs(noise - 0.2) < 2 * error < 0.1 and distance < 0.15
    assert (tmp_path / "out/gaussian_process.png").exists()


def test_the_physics_informed_network_matches_the_exact_solution(printed, tmp_path):
    (distance,) = printed("pinn.py", "matplotlib")
    assert distance < 0.05 and (tmp_path / "out/pinn.png").exists()


def test_phase_retrieval_is_as_exact_as_the_noise_allows(printed, tmp_path):
    (error,) = printed("phase_retrieval.py", "matplotlib")
    assert error < 0.015 and (tmp_path / "out/phase_retrieval.png").exists()


def test_the_rates_of_the_ode_are_found(printed, tmp_path):
    assert printed("ode.py", "matplotlib") == pytest.approx([1.5, 1, 3, 1], rel=0.03)
    assert (tmp_path / "out/ode.png").exists()


def test_hmc_samples_a_posterior_around_the_true_values(printed, tmp_path):
    accepted, r_hat, *posterior = printed("hmc.py", "scipy", "matplotlib")
    assert accepted > 0.6 and r_hat < 1.1 and (tmp_path / "out/hmc.png").exists()
    means, spreads = np.reshape(posterior, (4, 2)).T
    assert (abs(means - [1, 2, 0.5, 2]) < 2 * spreads).all() and (spreads < means / 2).all()
