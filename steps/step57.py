"""Step 57: convolution as a matrix product.

Python's loops are far too slow for this. `im2col` lays each patch out as a row, after which all the
weighted sums are one matrix product. Built from differentiable parts, it needs no backward of its
own. The package's `conv2d` does the same a few patches at a time, to save memory. With it we train
a small network on scikit-learn's digits.
"""

import numpy as np
from sklearn.datasets import load_digits

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero import Variable, optimizers
from dezero.models import Sequential


def conv2d(x, W):
    (n, _, height, width), (kernels, _, size, _) = x.shape, W.shape
    rows = F.im2col(x, size) @ W.reshape(kernels, -1).T
    return rows.reshape(n, height - size + 1, width - size + 1, kernels).transpose(0, 3, 1, 2)


np.random.seed(0)
x, W = np.random.randn(2, 3, 6, 7), Variable(np.random.randn(4, 3, 3, 3))
assert np.allclose(conv2d(x, W).data, F.conv2d(x, W).data)
assert dezero.utils.gradient_check(lambda x: conv2d(x, W), x)

images, labels = load_digits(return_X_y=True)
images = images.reshape(-1, 1, 8, 8).astype(np.float32) / 16
test, train = np.split(np.random.permutation(len(images)), [357])
model = Sequential(
    L.Conv2d(16, 3, pad=1), F.relu, lambda x: F.pooling(x, 2, 2), F.flatten, L.Linear(10)
)
optimizer = optimizers.Adam(0.01).setup(model)
for _ in range(15):
    for batch in np.random.permutation(train).reshape(-1, 40):
        model.cleargrads()
        F.softmax_cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.update()
accuracy = F.accuracy(model(images[test]), labels[test])
print(f"{accuracy:.1%} of the held-out digits")
assert accuracy > 0.95
