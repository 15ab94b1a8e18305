"""Train a Wasserstein GAN with a gradient penalty, then draw new images.

The penalty is a function of the critic's gradient, so training takes a second derivative.
"""

import numpy as np
from generative import noise, save_grid, setup
from tqdm import trange

import dezero
import dezero.functions as F
from dezero.datasets import ArrayDataset
from dezero.models import MLP, Sequential
from dezero.optimizers import Adam, CosineDecay

LATENT, BATCH = 16, 64
CRITIC_STEPS = 3  # for each step of the generator


def gradient_penalty(critic, real, fake):
    """How far the critic's slope is from 1, at random points between real and fake images."""
    mix = np.random.rand(len(real), 1).astype(np.float32)
    between = dezero.Variable(mix * real + (1 - mix) * fake)
    critic(between).backward(create_graph=True)
    slope = (F.sum(between.grad**2, axis=1) + 1e-12) ** 0.5
    return F.mean((slope - 1) ** 2)


def descend(optimizer, loss):
    optimizer.target.cleargrads()
    loss.backward()
    optimizer.update()


def train(generator, critic, images, epochs):
    loader = dezero.DataLoader(ArrayDataset(images), BATCH, drop_last=True)
    steps = epochs * len(loader)
    for_critic, for_generator = (
        Adam(0.002, beta1=0.5, beta2=0.9).setup(model).set_schedule(CosineDecay(updates, 0.05))
        for model, updates in ((critic, steps), (generator, steps / CRITIC_STEPS))
    )
    for _ in (progress := trange(epochs, unit="epoch")):
        for real, _ in loader:
            with dezero.no_grad():
                fake = generator(noise(BATCH, LATENT)).data
            distance = F.mean(critic(real)) - F.mean(critic(fake))
            descend(for_critic, 10 * gradient_penalty(critic, real, fake) - distance)
            if for_critic.t % CRITIC_STEPS == 0:
                descend(for_generator, -F.mean(critic(generator(noise(BATCH, LATENT)))))
        progress.set_postfix(distance=f"{distance:.3f}", refresh=False)


def gap(generator, images):
    """The mean distance from a real image to the nearest of 500 generated ones.

    It is small only if the generated images are both lifelike and varied.
    """
    real, fake = images[:500], dezero.predict(generator, noise(500, LATENT))
    squares = (real**2).sum(axis=1)[:, None] - 2 * real @ fake.T + (fake**2).sum(axis=1)
    return np.sqrt(squares.min(axis=1).clip(0)).mean()


def main():
    args, images = setup(__doc__)
    rows = images.reshape(len(images), -1)
    generator = Sequential(MLP((128, 128, rows.shape[1]), activation=F.leaky_relu), F.sigmoid)
    critic = MLP((128, 128, 1), activation=F.leaky_relu)
    before = gap(generator, rows)
    train(generator, critic, rows, args.epochs or (15 if args.quick or args.data else 400))
    print(f"distance to the nearest generated image: {before:.2f}, then {gap(generator, rows):.2f}")
    samples = dezero.predict(generator, noise(60, LATENT))
    save_grid(np.split(samples, 6), images.shape[1:], args.out / "gan_samples.png")


if __name__ == "__main__":
    main()
