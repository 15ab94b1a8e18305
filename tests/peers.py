"""Compares a function with its counterpart in PyTorch."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dezero import Variable


def assert_matches_torch(ours, theirs, *arrays, second_order=True, tolerance=1e-9):
    """The same value, gradients and Hessian-vector products."""
    torch = pytest.importorskip("torch")
    xs, ts = [Variable(a) for a in arrays], [torch.tensor(a, requires_grad=True) for a in arrays]

    def check(got, want):
        want = want.detach().numpy()
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        assert_allclose(got.data, want, tolerance, tolerance * max(abs(want).max(), 1))

    def weighted(ys, zs):
        weights = [np.random.standard_normal(y.shape).astype(y.dtype) for y in ys]
        return (
            sum((np.sin(y) * w).sum() for y, w in zip(ys, weights, strict=True)),
            sum((z.sin() * torch.tensor(w)).sum() for z, w in zip(zs, weights, strict=True)),
        )

    def gradients(y, z, create_graph):
        for x in xs:
            x.cleargrad()
        y.backward(create_graph=create_graph)
        expected = torch.autograd.grad(z, ts, create_graph=create_graph, retain_graph=True)
        for x, want in zip(xs, expected, strict=True):
            check(x.grad, want)
        return [x.grad for x in xs], expected

    y, z = ours(*xs), theirs(*ts)
    check(y, z)
    losses = weighted([y], [z])
    gradients(*losses, False)
    if second_order:
        gradients(*weighted(*gradients(*losses, True)), False)
