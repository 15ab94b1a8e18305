"""Step 51: handwritten digits.

The same loop now reads handwriting. So that it runs offline, it uses the 1,797 images of 8×8 pixels
that come with scikit-learn as a stand-in for MNIST; `dezero.datasets.MNIST()` downloads the real
thing. The picture shows the held-out digits that the network was least sure of.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import dezero
import dezero.functions as F
from dezero import DataLoader, optimizers
from dezero.datasets import ArrayDataset
from dezero.models import MLP

np.random.seed(0)
images, labels = load_digits(return_X_y=True)
images = images.astype(np.float32) / 16
test, train = np.split(np.random.permutation(len(images)), [360])

model = MLP((128, 10), activation=F.relu)
optimizer = optimizers.Adam(0.005).setup(model)
loader = DataLoader(ArrayDataset(images[train], labels[train]), batch_size=50)
for _ in range(20):
    for x, t in loader:
        model.cleargrads()
        F.softmax_cross_entropy(model(x), t).backward()
        optimizer.update()

with dezero.no_grad():
    p = F.softmax(model(images[test])).data
accuracy = F.accuracy(p, labels[test])
print(f"{accuracy:.1%} on scikit-learn's digits (standing in for MNIST); see step51.png")
assert accuracy > 0.95

figure, panels = plt.subplots(2, 5, figsize=(8, 4), layout="constrained")
for panel, i in zip(panels.flat, p.max(axis=1).argsort(), strict=False):
    panel.imshow(images[test[i]].reshape(8, 8), cmap="gray_r")
    panel.set(title=f"{labels[test[i]]} read as {p[i].argmax()}", xticks=[], yticks=[])
figure.savefig("step51.png")
