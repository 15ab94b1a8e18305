"""Step 41: the matrix product.

In y = x W, the element x[i, k] reaches each y[i, j] through W[k, j]. Summing over those routes is
another matrix product: gx = gy Wᵀ, and likewise gW = xᵀ gy. The shapes allow no other arrangement,
which is the easy way to remember it.
"""

import numpy as np

import dezero
import dezero.functions as F
from dezero import Function, Variable


class MatMul(Function):
    def forward(self, x, W):
        return x @ W

    def backward(self, gy):
        x, W = self.inputs
        return MatMul()(gy, W.T), MatMul()(x.T, gy)


rng = np.random.default_rng(0)
x, W = Variable(rng.normal(size=(2, 3))), Variable(rng.normal(size=(3, 4)))
F.sin(MatMul()(x, W)).backward()
print("x", x.shape, "@ W", W.shape, "gives gradients", x.grad.shape, W.grad.shape)
assert np.allclose(W.grad.data, dezero.utils.numerical_grad(lambda W: F.sin(x @ W), W))
assert np.allclose(x.grad.data, dezero.utils.numerical_grad(lambda x: F.sin(x @ W), x))
