"""Results that differ from those of the book's package on purpose: see docs/from-the-book.md."""

import numpy as np

import dezero.functions as F
import dezero.layers as L
from tests.helpers import close, gradient, var


def test_a_batch_norm_subclass_has_its_forward_called():
    class Shifted(L.BatchNorm):
        def forward(self, x):
            return super().forward(x) + 7

    close(Shifted()(np.array([[1.0], [3.0]])), [[6], [8]], rtol=1e-4)


def test_binary_cross_entropy_is_not_clipped_near_one():
    p = var([0.9999])
    loss = F.binary_cross_entropy(p, np.array([1]))
    close(loss, -np.log(0.9999))
    close(gradient(loss, p), [-1 / 0.9999])


def test_binary_cross_entropy_of_a_certain_mistake_is_finite():
    close(F.binary_cross_entropy(var([0, 1]), np.array([1, 0])), 100)
