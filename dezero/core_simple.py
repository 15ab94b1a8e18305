"""The core, under the name that the book's middle steps import."""

from dezero.core import *
from dezero.functions.elementwise.arithmetic import *
