"""Step 56: channels and pooling.

A batch of images has the shape (N, channels, height, width). A kernel spans all the input's
channels, and each of several kernels makes one output channel. Max pooling then shrinks each
channel by keeping the largest value of each window, so a feature may shift a little without being
missed. Only that winner receives a gradient.
"""

import numpy as np

import dezero.functions as F
from dezero import Variable

x = np.random.randn(10, 3, 28, 28)
W = np.random.randn(16, 3, 5, 5)
features = F.conv2d(x, W)
pooled = F.pooling(features, 2, stride=2)
print(x.shape, "* kernels", W.shape, "->", features.shape, "-> pooled", pooled.shape)
by_channel = sum(F.conv2d(x[:, [c]], W[:, [c]]) for c in range(3))
assert np.allclose(features.data, by_channel.data)
assert np.allclose(pooled.data, features.data.reshape(10, 16, 12, 2, 12, 2).max(axis=(3, 5)))

small = Variable(np.array([[[[1.0, 5, 2, 0], [3, 4, 1, 7]]]]))
F.pooling(small, 2, stride=2).backward()
print("values and gradients:", small.data[0, 0], small.grad.data[0, 0], sep="\n")
assert small.grad.data.sum() == 2
