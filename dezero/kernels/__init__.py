"""Arrays in, arrays out: the numerical work under the operations and the optimizers.

Each module states plain references in NumPy calls, which run on any array type that follows
NumPy's dispatch protocols. `cpu/` and `gpu/` hold tuned versions; `dispatch` picks one.
"""
