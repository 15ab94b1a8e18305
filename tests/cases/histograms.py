"""Rows for histograms, and for the other functions that work piece by piece."""

import numpy as np

from tests.cases.case import Case, normal, positive


def histograms(x, w):
    x, edges = x.real, np.histogram_bin_edges(x.real, 2)
    plane = np.histogram2d(x, -x, (2, 1), [(-1, 1), (-2, 2)], weights=w)[0]
    return *np.histogram(x, 3, weights=w), np.histogramdd([x], [edges], None, True, w)[0], plane


CASES = [
    Case("histograms", histograms, normal(5), positive(5)),
    Case("reduceat", lambda x: np.add.reduceat(x, [0, 2, 1, 3], 1), normal(2, 4)),
    Case("apply_over_axes", lambda x: np.apply_over_axes(np.sum, x, [0, -1]), normal(2, 2, 2)),
    Case("polydiv", np.polydiv, normal(3), positive(2)),
    Case("frexp", lambda x: np.frexp(x)[0], normal(3)),
]
