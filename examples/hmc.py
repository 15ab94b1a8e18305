"""Hamiltonian Monte Carlo: the posterior of a robust regression.

The data lie along a line, with a few wild points. The model explains them with Student's t noise,
whose tail weight is unknown too. Its log density is ordinary SciPy code. HMC needs the gradient of
that density. `grad` gives it, and `vmap` takes it for all chains at once.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from tqdm import trange

import dezero
from dezero.scipy import stats
from dezero.utils.figures import save_figure
from dezero.utils.storage import user_path

TRUTH = {"intercept": 1.0, "slope": 2.0, "scale": 0.5, "df": 2.0}
CHAINS, LEAPS, TARGET_ACCEPTANCE = 32, 4, 0.8


def log_posterior(theta, x, y):
    """The scale and the degrees of freedom are positive, so `theta` holds their logarithms."""
    intercept, slope, log_scale, log_df = theta
    scale, df = np.exp(log_scale), np.exp(log_df)
    prior = stats.norm.logpdf(theta[:2], 0, 10).sum()
    prior += stats.expon.logpdf(scale) + stats.gamma.logpdf(df, 2, scale=10)
    change_of_variables = log_scale + log_df
    return prior + change_of_variables + stats.t.logpdf(y, df, intercept + slope * x, scale).sum()


def transition(density, theta, step, mass, random):
    """Move each chain along a leapfrog path, and accept or reject its end by Metropolis's rule."""
    momentum = random.standard_normal(theta.shape) * np.sqrt(mass)
    log_p, gradient = density(theta)
    end, energy = theta, np.sum(momentum**2 / mass, axis=1) / 2 - log_p
    for _ in range(LEAPS):
        momentum = momentum + step / 2 * gradient
        end = end + step * momentum / mass
        log_p, gradient = density(end)
        momentum = momentum + step / 2 * gradient
    new_energy = np.sum(momentum**2 / mass, axis=1) / 2 - log_p
    accepted = np.log(random.random(len(theta))) < energy - new_energy  # False for NaN
    return np.where(accepted[:, None], end, theta), accepted.mean()


def sample(density, theta, draws, random):
    """Samples (draws, chains, parameters) and the share accepted, after a warm-up as long."""
    step, mass, samples, shares = 0.02, np.ones(theta.shape[1]), [], []
    for i in trange(2 * draws, leave=False):
        with np.errstate(all="ignore"):  # a path may fly off while the step is being tuned
            theta, share = transition(density, theta, step * random.uniform(0.5, 1.5), mass, random)
        samples.append(theta)
        shares.append(share)
        if i < draws:
            step *= np.exp(0.5 * (share - TARGET_ACCEPTANCE))
        if i == draws // 2:  # from here on, each parameter moves on its own scale
            mass, step = 1 / np.var(samples[i // 2 :], axis=(0, 1)), 0.5
    return np.array(samples[draws:]), np.mean(shares[draws:])


def r_hat(samples):
    """The spread of all samples over that within a chain. It is near 1 if the chains agree."""
    within = samples.var(axis=0, ddof=1).mean(axis=0)
    return np.sqrt(samples.var(axis=(0, 1)) / within)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="24 draws for each chain, not 300")
    parser.add_argument("--out", type=user_path, default="out", help="where the picture goes")
    args = parser.parse_args()

    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, 100)
    noise = TRUTH["scale"] * random.standard_t(TRUTH["df"], len(x))
    y = TRUTH["intercept"] + TRUTH["slope"] * x + noise

    density = dezero.vmap(dezero.value_and_grad(lambda theta: log_posterior(theta, x, y)))
    start = random.normal(0, 0.5, (CHAINS, len(TRUTH)))
    samples, accepted = sample(density, start, 24 if args.quick else 300, random)
    agreement = r_hat(samples)
    samples[..., 2:] = np.exp(samples[..., 2:])
    columns = samples.reshape(-1, len(TRUTH)).T

    print(f"accepted {accepted:.3f}, largest R-hat {agreement.max():.3f}")
    for (name, truth), values in zip(TRUTH.items(), columns, strict=True):
        print(f"{name:10} {values.mean():.3f} +- {values.std():.3f} (true value {truth})")

    figure = Figure(figsize=(10, 5), layout="constrained")
    axes = figure.subplot_mosaic([["data", "intercept", "slope"], ["data", "scale", "df"]])
    lines = random.choice(columns[:2].T, 50)
    axes["data"].plot([-2, 2], (lines @ [[1, 1], [-2, 2]]).T, color="C1", alpha=0.1)
    axes["data"].plot(x, y, ".")
    axes["data"].set_title("the data, and 50 sampled lines")
    for (name, truth), values in zip(TRUTH.items(), columns, strict=True):
        axes[name].hist(values, bins=30)
        axes[name].axvline(truth, color="black")
        axes[name].set(title=name, yticks=[])
    args.out.mkdir(parents=True, exist_ok=True)
    save_figure(figure, args.out / "hmc.png")
    print(f"wrote {args.out / 'hmc.png'}")


if __name__ == "__main__":
    main()
