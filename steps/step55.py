"""Step 55: convolution, by loops.

An edge looks the same anywhere in an image, so one small set of weights, a kernel, can be slid
across the whole. Each output pixel is the weighted sum of the patch below the kernel. Padding adds
a border of zeros, and the stride is how far the kernel moves each time.
"""

import numpy as np

import dezero.functions as F


def convolve(image, kernel, stride, pad):
    image, size = np.pad(image, pad), len(kernel)
    rows, columns = ((length - size) // stride + 1 for length in image.shape)
    out = np.zeros((rows, columns))
    for i, j in np.ndindex(out.shape):
        top, left = i * stride, j * stride
        out[i, j] = (image[top : top + size, left : left + size] * kernel).sum()
    return out


image = np.zeros((6, 8))
image[1:5, 2:6] = 1
vertical_edges = np.array([[-1.0, 0, 1]] * 3)
print("a block, and its vertical edges:", image, convolve(image, vertical_edges, 1, 1), sep="\n")

for stride, pad in [(1, 0), (1, 1), (2, 1)]:
    ours = convolve(image, vertical_edges, stride, pad)
    print(f"stride {stride}, pad {pad}: {image.shape} -> {ours.shape}")
    theirs = F.conv2d(image[None, None], vertical_edges[None, None], stride=stride, pad=pad)
    assert np.allclose(ours, theirs.data[0, 0])
