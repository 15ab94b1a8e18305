"""The convolution and pooling names of `dezero.functions`, where the book's programs find them."""

from dezero.functions.networks.convolution import *
from dezero.functions.networks.patches import *
from dezero.functions.networks.pooling import *
from dezero.kernels.windows import get_conv_outsize, get_deconv_outsize, pair
