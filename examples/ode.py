"""Fit the four rates of the Lotka-Volterra equations to noisy counts of prey and predators.

    prey' = a prey - b prey predators        predators' = d prey predators - c predators

The solver is a plain Runge-Kutta step under `scan`. `compile` turns the solver and its derivative
into native loops, so a thousand gradients of 500 steps each take a fraction of a second.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import dezero
from dezero.optimizers import Adam
from dezero.utils.figures import save_figure
from dezero.utils.storage import user_path

TRUE_RATES, START = np.array([1.5, 1.0, 3.0, 1.0]), np.array([1.0, 1.0])
STEP, STEPS, STEPS_PER_COUNT = 0.01, 500, 10
NOISE = 0.05


def solve(rates):
    """Both populations after each step: (STEPS, 2)."""
    a, b, c, d = rates

    def slope(y):
        prey, predators = y
        return np.stack([(a - b * predators) * prey, (d * prey - c) * predators])

    def step(y, _):
        k1 = slope(y)
        k2 = slope(y + STEP / 2 * k1)
        k3 = slope(y + STEP / 2 * k2)
        k4 = slope(y + STEP * k3)
        y = y + STEP / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return y, y

    return dezero.scan(step, START, length=STEPS)[1]


def fit(counts, updates):
    """The rates whose solution comes closest to `counts`. Logarithms keep them positive."""
    log_rates = dezero.Parameter(np.log([1.2, 0.8, 2.5, 0.8]))
    optimizer = Adam(0.02).setup([log_rates])

    @dezero.compile
    def update():
        predicted = solve(np.exp(log_rates))[::STEPS_PER_COUNT]
        loss = np.mean((np.log(predicted) - np.log(counts)) ** 2)
        log_rates.cleargrad()
        loss.backward()
        optimizer.update()

    for _ in range(updates):
        update()
    return np.exp(log_rates.data)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="take 300 updates, not 1,000")
    parser.add_argument("--out", type=user_path, default="out", help="where the picture goes")
    args = parser.parse_args()

    np.random.seed(0)
    exact = solve(TRUE_RATES)[::STEPS_PER_COUNT]
    counts = exact * np.exp(NOISE * np.random.randn(*exact.shape))
    rates = fit(counts, 300 if args.quick else 1000)
    for name, found, true in zip("abcd", rates, TRUE_RATES, strict=True):
        print(f"{name} = {found:.3f} (true: {true})")

    t = STEP * np.arange(1, STEPS + 1)
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, curve, points in zip(("prey", "predators"), solve(rates).T, counts.T, strict=True):
        (line,) = axes.plot(t, curve, label=name)
        axes.plot(t[::STEPS_PER_COUNT], points, ".", color=line.get_color())
    axes.set(xlabel="t", ylabel="population")
    axes.legend()
    args.out.mkdir(parents=True, exist_ok=True)
    save_figure(figure, args.out / "ode.png")
    print(f"wrote {args.out / 'ode.png'}")


if __name__ == "__main__":
    main()
