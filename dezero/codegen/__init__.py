"""Turns a Program into fast code, for eager calls and for `compile`.

Importing this package only tells `kernels.dispatch` how to load the generated kernels.
"""

from dezero.codegen import loading
