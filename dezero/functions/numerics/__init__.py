"""Polynomials, functions known at sample points, histograms and Fourier transforms."""
