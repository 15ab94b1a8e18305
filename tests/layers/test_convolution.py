import numpy as np
import pytest

import dezero.functions as F
import dezero.layers as L
from tests.helpers import close

X = np.ones((2, 4, 7, 7), np.float32)
KINDS = [
    (L.Conv2d, X, (6, 2, 3, 3)),
    (L.Deconv2d, X, (4, 3, 3, 3)),
    (L.Conv1d, X[:, :, 0], (6, 2, 3)),
]


@pytest.mark.parametrize(("kind", "x", "shape"), KINDS)
def test_weights_are_drawn_at_the_first_call(kind, x, shape):
    layer = kind(6, 3, 2, 1, dilation=2, groups=2)
    np.random.seed(1)
    y = layer(x)
    np.random.seed(1)
    close(layer.W, np.random.randn(*shape) / np.sqrt(2 * np.prod(shape[2:])))
    assert layer.W.dtype == y.dtype == np.float32 and layer.in_channels == 4
    function = getattr(F, kind.__name__.lower())
    close(y, function(x, layer.W, layer.b, 2, 1, dilation=2, groups=2).data)


@pytest.mark.parametrize(("kind", "x", "shape"), KINDS)
def test_loading_into_a_lazy_layer_checks_what_is_known(kind, x, shape):
    saved, lazy = (
        kind(6, 3, nobias=True, in_channels=4, groups=2),
        kind(6, 3, nobias=True, groups=2),
    )
    lazy.load_state_dict(saved.state_dict())
    close(lazy(x), saved(x).data)
    with pytest.raises(ValueError, match="the model needs"):
        kind(6, 5, nobias=True, groups=2).load_state_dict(saved.state_dict())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: L.Conv2d(0, 3), "out_channels"),
        (lambda: L.Conv2d(4, (3, 0)), "kernel_size"),
        (lambda: L.Conv1d(4, (3, 3)), "one integer"),
        (lambda: L.Conv2d(4, 3, groups=3), "do not divide"),
        (lambda: L.Deconv2d(3, 3, groups=3)(X), "do not divide"),
        (lambda: L.Conv2d(4, 3)(X[0]), r"\(N, C, H, W\)"),
        (lambda: L.Conv1d(4, 3)(X), r"\(N, C, L\)"),
    ],
)
def test_errors_name_the_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()
