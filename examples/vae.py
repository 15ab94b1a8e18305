"""Train a variational autoencoder with `fit`, then draw reconstructions and new images."""

import numpy as np
from generative import noise, save_grid, setup

import dezero
import dezero.functions as F
from dezero.models import MLP
from dezero.optimizers import Adam

LATENT = 8


class VAE(dezero.Model):
    def __init__(self, pixels):
        self.encoder = MLP((256, 2 * LATENT), activation=F.relu)
        self.decoder = MLP((256, pixels), activation=F.relu)

    def forward(self, x):
        code = self.encoder(x)
        mean, log_var = code[:, :LATENT], code[:, LATENT:]
        # The noise is an input, so the gradient reaches the mean and the variance.
        z = mean + F.exp(log_var / 2) * noise(*mean.shape)
        return self.decoder(z), mean, log_var


def reconstruction(outputs, x):
    """Cross-entropy between the decoded pixels and the real ones, per image."""
    logits = outputs[0]
    return F.sum(F.softplus(logits) - x * logits) / len(x)


def divergence(outputs, x):
    """The Kullback-Leibler divergence of the code from N(0, 1), per image."""
    _, mean, log_var = outputs
    return F.sum(mean**2 + F.exp(log_var) - log_var - 1) / (2 * len(x))


def negative_elbo(outputs, x):
    return reconstruction(outputs, x) + divergence(outputs, x)


def main():
    args, images = setup(__doc__)
    test, train = np.split(images.reshape(len(images), -1), [len(images) // 10])
    model = VAE(train.shape[1])
    history = dezero.fit(
        model,
        (train, train),
        negative_elbo,
        Adam(0.002),
        epochs=args.epochs or (15 if args.quick else 10 if args.data else 200),
        validation=(test, test),
        batch_size=100,
        metrics=[divergence],
    )
    average = np.clip(train.mean(axis=0), 1e-6, 1 - 1e-6)
    baseline = reconstruction([np.log(average / (1 - average))], test)
    print(f"held-out loss: {history['val_loss'][-1]:.2f}; the mean image would get {baseline:.2f}")

    history.plot(args.out / "vae_loss.png")
    copies = F.sigmoid(dezero.predict(model, test[:10])[0]).data
    save_grid([test[:10], copies], images.shape[1:], args.out / "vae_reconstructions.png")
    samples = F.sigmoid(dezero.predict(model.decoder, noise(60, LATENT))).data
    save_grid(np.split(samples, 6), images.shape[1:], args.out / "vae_samples.png")


if __name__ == "__main__":
    main()
