"""The maxima of groups of rows. Their sums are `indexing.scatter`."""

import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.dtypes import accumulator, is_float
from dezero.kernels.dispatch import primitive
from dezero.kernels.indexing import SLOWNESS
from dezero.kernels.pooling import lowest


@primitive(lambda x, ids, count: x.size * SLOWNESS)
@np.errstate(invalid="ignore")
def segment_max(x: Array, ids: Array, count: int) -> Array:
    """y (count, ...), the maxima of the rows of x (E, ...) with each id. NaN wins.

    An id without a row gets the lowest value of the dtype. The ids are known to be in range.
    """
    xp = cuda.get_array_module(x)
    y = xp.full((count, *x.shape[1:]), lowest(x.dtype), accumulator(x.dtype))
    wide = x.astype(y.dtype, copy=False)
    xp.maximum.at(y, ids, wide)
    if cuda.is_cupy(x) and is_float(x.dtype):  # CuPy's maximum.at passes NaN by
        xp.add.at(y, ids, np.where(np.isnan(wide), wide, 0))
    return y.astype(x.dtype, copy=False)
