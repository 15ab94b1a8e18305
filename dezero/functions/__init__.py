"""The differentiable operations, one module per family. Programs import this as `F`.

Each takes Variables, arrays or numbers and returns a Variable. Importing the modules also fills
the table through which operators and NumPy's own functions reach them.
"""

from dezero.core import Function, Variable, as_array, as_variable
from dezero.functions import plain
from dezero.functions.activation import *
from dezero.functions.arithmetic import *
from dezero.functions.attention import *
from dezero.functions.classification import *
from dezero.functions.convolution import *
from dezero.functions.elementary import *
from dezero.functions.embedding import *
from dezero.functions.error_function import *
from dezero.functions.indexing import *
from dezero.functions.loss import *
from dezero.functions.normalization import *
from dezero.functions.patches import *
from dezero.functions.pools import *
from dezero.functions.products import *
from dezero.functions.reduction import *
from dezero.functions.regularization import *
from dezero.functions.selection import *
from dezero.functions.shape import *
from dezero.functions.smooth_relu import *
