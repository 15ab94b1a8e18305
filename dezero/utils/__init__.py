"""Tools around the engine: pictures of graphs, gradient checks and array helpers."""

from dezero.kernels.reduction import sum_to
from dezero.kernels.windows import get_conv_outsize, get_deconv_outsize, pair
from dezero.utils.dot import get_dot_graph
from dezero.utils.plot import plot_dot_graph
