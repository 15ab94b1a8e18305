"""The differentiable operations, one module per family. Programs import this as `F`.

Each takes Variables, arrays or numbers and returns a Variable. Importing the modules also fills
the table through which operators and NumPy's own functions reach them.
"""

from dezero.core import Function, Variable, as_array, as_variable
from dezero.functions import plain, ufunc_methods
from dezero.functions.activation import *
from dezero.functions.arithmetic import *
from dezero.functions.arithmetic import absolute as abs
from dezero.functions.arithmetic import pow as power
from dezero.functions.attention import *
from dezero.functions.classification import *
from dezero.functions.contraction import *
from dezero.functions.convolution import *
from dezero.functions.cumulative import *
from dezero.functions.elementary import *
from dezero.functions.embedding import *
from dezero.functions.error_function import *
from dezero.functions.indexing import *
from dezero.functions.joining import *
from dezero.functions.joining import concatenate as concat
from dezero.functions.linalg import *
from dezero.functions.loss import *
from dezero.functions.normalization import *
from dezero.functions.padding import *
from dezero.functions.patches import *
from dezero.functions.polynomials import *
from dezero.functions.pools import *
from dezero.functions.products import *
from dezero.functions.rearranging import *
from dezero.functions.recurrent import *
from dezero.functions.reduction import *
from dezero.functions.regularization import *
from dezero.functions.sampled import *
from dezero.functions.selection import *
from dezero.functions.shape import *
from dezero.functions.smooth_relu import *
from dezero.functions.sorting import *
from dezero.functions.statistics import *
from dezero.functions.ufuncs import *
