"""The kernels for CuPy's arrays. This loads at the first such array, never with `dezero`.

`fused` generates most of them from their references. The others are written by hand for float32
and float64. They leave other types and unusual layouts to the references.
"""

from dezero.codegen.cuda.kernels import convolution, fused, pooling, windows
