"""Numba versions of the kernels. This loads at the first large array, never with `dezero`."""

from dezero.kernels.cpu import activation, softmax, updates
