"""`scipy.sparse`. Its own matrices multiply Variables; `linalg` has the solvers."""

import scipy.sparse

from dezero.passthrough import pass_through

pass_through(globals(), scipy.sparse)
