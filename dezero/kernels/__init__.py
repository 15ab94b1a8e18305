"""Arrays in, arrays out: the numerical work under the operations and the optimizers.

Each module states plain references in NumPy calls, which run on any array type that follows
NumPy's dispatch protocols. `small` and `dezero.codegen` hold faster versions; `dispatch` picks one.
"""

from dezero.kernels import heap, small
