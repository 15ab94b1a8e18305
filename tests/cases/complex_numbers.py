"""Rows that are complex inside and real outside, so that every mode can run them as they are."""

import numpy as np
from numpy import fft
from numpy import linalg as la

from tests.cases.case import Case, normal
from tests.cases.numpy_functions import each


def through_complex(name, f, *shape):
    """`f` of a complex array, which gives a list, as a function from parts to parts."""

    def run(real, imag):
        ys = [np.ravel(y) for y in f(real + 1j * imag)]
        y = np.concatenate(ys) / 4
        return y.real, y.imag

    return Case(name, run, normal(*shape), normal(*shape, seed=1))


def hermitian(a):
    w, V = la.eigh(a)
    U, s, Vh = la.svd(a)
    return w, abs(V), (U * s**2) @ Vh, la.cholesky(a @ a.conj().T), *la.slogdet(a)


def eig(a):
    w, V = la.eig(a)
    return w, V, la.eigvals(a.real + 0j).imag, np.roots(a[0]), np.sort_complex(w)


CASES = [
    through_complex("complex parts", each(abs, np.angle, np.sign, np.conj), 2),
    through_complex("fft", each(fft.fft, fft.ifft, fft.irfft, fft.hfft, n=4), 4),
    through_complex("rfft", lambda z: [fft.rfft(z.real), fft.ihfft(z.imag, 4)], 3),
    through_complex("fft2", each(fft.fft2, fft.ifft2, fft.irfft2, fft.fftshift), 2, 2),
    through_complex("fftn", each(fft.fftn, fft.ifftn, fft.irfftn, fft.ifftshift), 3),
    through_complex("rfftn", lambda z: [fft.rfft2(z.real), fft.rfftn(z.imag)], 2, 2),
    through_complex("hermitian", hermitian, 2, 2),
    through_complex("eig", eig, 2, 2),
]
