"""The differentiable operations, in folders by subject. Programs import this as `F`.

Each takes Variables, arrays or numbers and returns a Variable. Importing the modules also fills
the table through which operators and NumPy's own functions reach them.

Where a new operation goes (a folder imports only from those before it):

| Folder | Holds | Examples |
|---|---|---|
| `elementwise/` | One output element from each input element | `add`, `exp`, `where` |
| `arrays/` | Moving, picking or repeating elements | `reshape`, `x[i]`, `sort` |
| `reductions/` | Combining elements along axes | `sum`, `cumsum`, `var` |
| `linalg/` | Products of matrices, and `np.linalg` | `matmul`, `einsum`, `solve` |
| `numerics/` | Polynomials, sampled functions and `np.fft` | `polyval`, `interp` |
| `special/` | What NumPy lacks and SciPy has | `erf`, `gammaln`, sparse products |
| `networks/` | The parts of neural networks | `relu`, `conv2d`, the losses |
"""

from dezero.core import Function, Variable, as_array, as_variable
from dezero.core.operation import Operation
from dezero.functions import array_api, no_derivative
from dezero.functions.arrays import writing
from dezero.functions.arrays.indexing import *
from dezero.functions.arrays.joining import *
from dezero.functions.arrays.joining import concatenate as concat
from dezero.functions.arrays.padding import *
from dezero.functions.arrays.rearranging import *
from dezero.functions.arrays.shape import *
from dezero.functions.arrays.sorting import *
from dezero.functions.elementwise import complex_parts
from dezero.functions.elementwise.arithmetic import *
from dezero.functions.elementwise.arithmetic import absolute as abs
from dezero.functions.elementwise.arithmetic import pow as power
from dezero.functions.elementwise.elementary import *
from dezero.functions.elementwise.selection import *
from dezero.functions.elementwise.ufuncs import *
from dezero.functions.linalg import *
from dezero.functions.linalg.contraction import *
from dezero.functions.linalg.products import *
from dezero.functions.networks.activation import *
from dezero.functions.networks.attention import *
from dezero.functions.networks.classification import *
from dezero.functions.networks.convolution import *
from dezero.functions.networks.dropout import *
from dezero.functions.networks.embedding import *
from dezero.functions.networks.normalization import *
from dezero.functions.networks.patches import *
from dezero.functions.networks.pooling import *
from dezero.functions.networks.quantized import *
from dezero.functions.networks.recurrent import *
from dezero.functions.networks.regression import *
from dezero.functions.networks.resizing import *
from dezero.functions.networks.segments import *
from dezero.functions.networks.smooth_relu import *
from dezero.functions.numerics import by_value, fourier, histograms
from dezero.functions.numerics.polynomials import *
from dezero.functions.numerics.sampled import *
from dezero.functions.reductions import ufunc_methods
from dezero.functions.reductions.basic import *
from dezero.functions.reductions.cumulative import *
from dezero.functions.reductions.logsumexp import *
from dezero.functions.reductions.statistics import *
from dezero.functions.special import scipy_ufuncs, sparse
from dezero.functions.special.error_function import *
