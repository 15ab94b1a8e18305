"""Rows for SciPy. On plain arrays they are SciPy's own calls. tests/scipy has the options."""

import numpy as np
import scipy.sparse
import scipy.special

from dezero.scipy import linalg, signal, special, stats
from dezero.scipy.sparse.linalg import spsolve
from tests.cases.case import Case, normal, positive, uniform

INTEGERS = ((2, 0, 1), (0, 3, 0), (-1, 0, 2))
SQUARE = normal(3, 3) / 3 + 2 * np.eye(3)


def covariance(a):
    return a @ a.T


CASES = [
    Case("scipy betaln", scipy.special.betaln, positive(2, 1), positive(3, seed=1)),
    Case("scipy logsumexp", lambda a, b: special.logsumexp(a, 1, b), normal(2, 3), positive(3)),
    Case("scipy gamma.logpdf", stats.gamma.logpdf, positive(3) + 1, positive(), uniform(0, 1, 1)),
    Case("scipy solve_triangular", linalg.solve_triangular, SQUARE, normal(3, 2)),
    Case("scipy cholesky", lambda a: linalg.cholesky(covariance(a)), SQUARE),
    Case("scipy expm", linalg.expm, normal(2, 2) / 2),
    Case("scipy sqrtm", linalg.sqrtm, SQUARE),
    Case("scipy convolve", lambda x, w: signal.convolve(x, w, "same"), normal(3, 4), normal(2, 2)),
    Case(
        "scipy spsolve",
        lambda b: spsolve(scipy.sparse.csr_array(np.array(INTEGERS)), b),
        normal(3),
        reference=lambda b: np.linalg.solve(np.array(INTEGERS), b),
    ),
]
