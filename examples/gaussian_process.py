"""Fit a Gaussian process to noisy data: SciPy maximises a likelihood that is plain NumPy code."""

import argparse

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import dezero
from dezero.utils.figures import save_figure
from dezero.utils.storage import user_path

NOISE = 0.2


def truth(x):
    return np.sin(x) + 0.5 * np.sin(2.3 * x)


def covariance(log_scales, a, b):
    """The squared-exponential kernel. The scales are the amplitude, the length and the noise."""
    amplitude, length, _ = np.exp(log_scales)
    return amplitude**2 * np.exp(-0.5 * ((a[:, None] - b) / length) ** 2)


def cholesky_factor(log_scales, x):
    noise = np.exp(2 * log_scales[2]) * np.eye(len(x))
    return np.linalg.cholesky(covariance(log_scales, x, x) + noise)


def negative_log_likelihood(log_scales, x, y):
    L = cholesky_factor(log_scales, x)
    z = np.linalg.solve(L, y)
    return 0.5 * z @ z + np.sum(np.log(np.diag(L))) + 0.5 * len(x) * np.log(2 * np.pi)


def predict(log_scales, x, y, grid):
    """The posterior mean and standard deviation on `grid`."""
    L = cholesky_factor(log_scales, x)
    V = np.linalg.solve(L, covariance(log_scales, x, grid))
    return V.T @ np.linalg.solve(L, y), np.sqrt(np.exp(2 * log_scales[0]) - np.sum(V**2, axis=0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fit 40 points, not 150")
    parser.add_argument("--out", type=user_path, default="out", help="where the picture goes")
    args = parser.parse_args()

    rng = np.random.default_rng(0)
    x = rng.uniform(-5, 5, 40 if args.quick else 150)
    y = truth(x) + NOISE * rng.standard_normal(len(x))

    objective = dezero.value_and_grad(negative_log_likelihood)
    fit = minimize(objective, np.zeros(3), (x, y), "L-BFGS-B", jac=True, bounds=[(-5, 5)] * 3)
    # The inverse Hessian is the covariance of the estimates, in Laplace's approximation.
    errors = np.sqrt(np.diag(np.linalg.inv(dezero.hessian(negative_log_likelihood)(fit.x, x, y))))
    for name, scale, error in zip(
        ("amplitude", "length", "noise"), np.exp(fit.x), errors, strict=True
    ):
        print(f"{name} {scale:.3f} ± {scale * error:.3f}")

    grid = np.linspace(-5, 5, 300)
    mean, deviation = predict(fit.x, x, y, grid)
    print(f"distance from the true curve {np.sqrt(np.mean((mean - truth(grid)) ** 2)):.3f} (RMS)")

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.fill_between(grid, mean - 2 * deviation, mean + 2 * deviation, alpha=0.3, label="± 2 s.d.")
    axes.plot(grid, mean, label="posterior mean")
    axes.plot(grid, truth(grid), "k--", label="true curve")
    axes.plot(x, y, "k.", label="data")
    axes.legend()
    args.out.mkdir(parents=True, exist_ok=True)
    save_figure(figure, args.out / "gaussian_process.png")
    print(f"wrote {args.out / 'gaussian_process.png'}")


if __name__ == "__main__":
    main()
