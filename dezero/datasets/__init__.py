"""Datasets: sequences of `(x, t)` pairs."""

from dezero.datasets.cifar import CIFAR10, CIFAR100
from dezero.datasets.dataset import ArrayDataset, Dataset, Subset, random_split
from dezero.datasets.folder import ImageFolder
from dezero.datasets.idx import load_idx, read_idx
from dezero.datasets.images import load_image, read_image
from dezero.datasets.mnist import MNIST, FashionMNIST
from dezero.datasets.synthetic import SinCurve, Spiral, get_spiral
from dezero.datasets.text import ImageNet, Shakespear
