"""Train an MLP on images of handwritten digits, then draw its graph and its learning curve.

By default the images are the 1,797 that come with scikit-learn. With --data they are read from a
folder of IDX files, such as MNIST or Fashion-MNIST.
"""

import argparse
import math
import sys

import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

import dezero
import dezero.functions as F
from dezero.datasets import ArrayDataset, load_idx
from dezero.models import MLP
from dezero.optimizers import Adam
from dezero.utils.figures import save_figure
from dezero.utils.storage import user_path


def bundled_digits():
    """scikit-learn's digits, split at random into four fifths to train on and one to test."""
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    test, train = np.split(np.random.permutation(len(labels)), [len(labels) // 5])
    return (images[train], labels[train]), (images[test], labels[test])


def standardize(train, test):
    """Both parts as Datasets of rows, scaled by the statistics of the training part."""
    if train[0].shape[1:] != test[0].shape[1:]:
        raise ValueError(
            f"training images are {train[0].shape[1:]}, test images {test[0].shape[1:]}"
        )
    if not len(train[0]) or not len(test[0]):
        raise ValueError("the training part or the test part has no images")
    mean, std = float(train[0].mean()), float(train[0].std()) or 1.0
    return [
        ArrayDataset((x.reshape(len(x), -1).astype(np.float32) - mean) / std, t)
        for x, t in (train, test)
    ]


def evaluate(model, dataset):
    """The loss and the accuracy on a whole dataset."""
    with dezero.no_grad():
        y = model(dataset.data)
        return float(F.softmax_cross_entropy(y, dataset.label)), float(F.accuracy(y, dataset.label))


def train(model, train_set, test_set, epochs):
    """Returns, for each epoch, the training loss, the test loss and the test accuracy."""
    optimizer = Adam().setup(model)
    loader = dezero.DataLoader(train_set, batch_size=100)
    history = []
    progress = tqdm(range(epochs), unit="epoch")
    for epoch in progress:
        optimizer.alpha = 1e-3 * (1 + math.cos(math.pi * epoch / epochs))
        total = 0.0
        for x, t in loader:
            loss = F.softmax_cross_entropy(model(x), t)
            model.cleargrads()
            loss.backward()
            optimizer.update()
            total += float(loss) * len(t)
        history.append((total / len(train_set), *evaluate(model, test_set)))
        progress.set_postfix(loss=f"{history[-1][0]:.4f}", accuracy=f"{history[-1][2]:.1%}")
    return np.array(history)


def plot_history(history, path):
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    losses, accuracy = figure.subplots(1, 2)
    epochs = np.arange(1, len(history) + 1)
    losses.plot(epochs, history[:, :2], label=["training", "held out"])
    losses.set(xlabel="epoch", ylabel="cross-entropy", title="Loss")
    losses.legend()
    accuracy.plot(epochs, 100 * history[:, 2], color="C1")
    accuracy.set(xlabel="epoch", ylabel="%", title="Accuracy on held-out images")
    save_figure(figure, path)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=user_path, metavar="DIR", help="a folder of IDX files")
    parser.add_argument("--epochs", type=int, help="by default 30, or 10 with --data")
    parser.add_argument("--seed", type=int, default=0, help="fixes the split and the weights")
    parser.add_argument("--out", type=user_path, default="out", help="where the pictures go")
    args = parser.parse_args(argv)
    if args.epochs is not None and args.epochs < 1:
        parser.error("--epochs must be at least 1")

    np.random.seed(args.seed)
    try:
        parts = (load_idx(args.data), load_idx(args.data, False)) if args.data else bundled_digits()
        train_set, test_set = standardize(*parts)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    classes = int(max(train_set.label.max(), test_set.label.max())) + 1
    model = MLP((256, 256, classes), activation=F.relu)
    history = train(model, train_set, test_set, args.epochs or (10 if args.data else 30))
    print(f"accuracy on {len(test_set):,} held-out images: {history[-1, 2]:.2%}")

    args.out.mkdir(parents=True, exist_ok=True)
    plot_history(history, args.out / "learning_curve.png")
    x = dezero.Variable(train_set.data[:100], name="images")
    loss = F.softmax_cross_entropy(model(x), train_set.label[:100])
    loss.name = "loss"
    dezero.utils.plot_dot_graph(loss, to_file=args.out / "graph.png")
    print(f"wrote {args.out / 'graph.png'} and {args.out / 'learning_curve.png'}")


if __name__ == "__main__":
    main()
