"""Datasets: sequences of `(x, t)` pairs."""

from dezero.datasets.dataset import ArrayDataset, Dataset
from dezero.datasets.idx import load_idx, read_idx
