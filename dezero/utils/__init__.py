"""Tools around the engine: pictures of graphs, gradient checks and array helpers."""

from dezero.kernels.reduction import sum_to
from dezero.kernels.windows import get_conv_outsize, get_deconv_outsize, pair
from dezero.utils import download
from dezero.utils.arrays import (
    array_allclose,
    array_equal,
    logsumexp,
    max_backward_shape,
    reshape_sum_backward,
)
from dezero.utils.dot import get_dot_graph
from dezero.utils.download import get_file
from dezero.utils.gradients import gradient_check, numerical_grad
from dezero.utils.plot import plot_dot_graph

cache_dir: str
"""Where downloads go: `$DEZERO_HOME` or `~/.dezero`, unless a program assigns another folder."""


def __getattr__(name: str) -> str:
    if name != "cache_dir":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return str(download.cache_folder())
