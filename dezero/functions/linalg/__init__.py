"""Matrix products and `np.linalg`, on matrices (M, N) and on stacks of them (..., M, N)."""

from dezero.functions.linalg.determinants import det, slogdet
from dezero.functions.linalg.eigenvalues import eig
from dezero.functions.linalg.factors import cholesky, qr
from dezero.functions.linalg.norms import norm
from dezero.functions.linalg.solving import inv, lstsq, matrix_power, pinv, solve
from dezero.functions.linalg.spectra import eigh, svd

__all__ = [
    "cholesky", "det", "eig", "eigh", "inv", "lstsq", "matrix_power", "norm", "pinv", "qr",
    "slogdet", "solve", "svd",
]  # fmt: skip
