"""A physics-informed network: learn a damped oscillation from its differential equation alone.

The equation is u'' + 2 d u' + w² u = 0 with u(0) = 1 and u'(0) = 0. The exact solution serves only
to check the result.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from tqdm import trange

import dezero
import dezero.functions as F
from dezero.models import MLP
from dezero.optimizers import Adam
from dezero.utils.figures import save_figure
from dezero.utils.storage import user_path

DAMPING, FREQUENCY = 1.0, 8.0


def exact(t):
    w = np.sqrt(FREQUENCY**2 - DAMPING**2)
    return np.exp(-DAMPING * t) * (np.cos(w * t) + DAMPING / w * np.sin(w * t))


def solution(model, t):
    """u at the times `t` (N, 1) in [0, 1]. Its form meets both initial conditions."""
    return 1 + np.tanh(FREQUENCY * t / 2) ** 2 * model(4 * t - 2)


def derivative(f):
    """Each row of f(t) depends on that row of t alone, so one forward pass gives all slopes."""
    return lambda t: dezero.jvp(f, (t,), (np.ones_like(t),))[1]


def residual(model, t):
    def u(t):
        return solution(model, t)

    velocity, acceleration = dezero.jvp(derivative(u), (t,), (np.ones_like(t),))
    return (acceleration + 2 * DAMPING * velocity) / FREQUENCY**2 + u(t)


def train(model, steps):
    # A Variable as input keeps the derivatives connected to the weights.
    t = dezero.Variable(np.linspace(0, 1, 50, dtype=np.float32)[:, None], requires_grad=False)
    optimizer = Adam().setup(model)
    for step in trange(steps, leave=False):
        optimizer.alpha = 0.03 * min(1, 2 * (1 - step / steps))
        loss = np.mean(residual(model, t) ** 2)
        model.cleargrads()
        loss.backward()
        optimizer.update()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for 300 steps, not 2,000")
    parser.add_argument("--out", type=user_path, default="out", help="where the picture goes")
    args = parser.parse_args()

    np.random.seed(0)
    model = MLP((20, 20, 1), F.tanh)
    train(model, 300 if args.quick else 2000)
    t = np.linspace(0, 1, 200)[:, None]
    learned = solution(model, t).data
    print(f"largest distance from the exact solution {np.abs(learned - exact(t)).max():.4f}")

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(t, learned, label="network", linewidth=3)
    axes.plot(t, exact(t), "k--", label="exact")
    axes.set(xlabel="t", ylabel="u")
    axes.legend()
    args.out.mkdir(parents=True, exist_ok=True)
    save_figure(figure, args.out / "pinn.png")
    print(f"wrote {args.out / 'pinn.png'}")


if __name__ == "__main__":
    main()
