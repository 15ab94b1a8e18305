"""CUDA versions of the kernels. This loads at the first CuPy array, never with `dezero`.

They serve float32 and float64, and leave other types and unusual layouts to the references.
"""

from dezero.kernels.gpu import (
    activation,
    attention,
    convolution,
    normalization,
    pooling,
    recurrent,
    reduction,
    softmax,
    updates,
    windows,
)
