"""Machine code for a schedule, written as LLVM IR. This loads at the first compile.

Shapes and strides are constants in the code and vectors are explicit, so LLVM has little left to
discover and compiles quickly.
"""
