"""The convolution and pooling names of `dezero.functions`, where the book's programs find them."""

from dezero.functions.convolution import *
from dezero.functions.patches import *
from dezero.functions.pools import *
from dezero.kernels.windows import get_conv_outsize, get_deconv_outsize, pair
