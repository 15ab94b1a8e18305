"""A complex Parameter trains as its real and imaginary parts would."""

import numpy as np
import pytest

import dezero
import dezero.layers as L
from dezero import Parameter
from dezero import optimizers as O
from tests.cases.case import normal
from tests.helpers import close, holder
from tests.optimizers.test_optimizers import ALL

PARTS, TARGET = normal(2, 3), normal(3, seed=1) * (1 + 2j)


def trained(kind, start, as_complex, wrap=lambda f: f):
    model = holder(p=Parameter(start.copy()))
    optimizer = kind().setup(model)
    optimizer.add_hook(O.WeightDecay(0.1))
    optimizer.add_hook(O.ClipGrad(2.0))

    @wrap
    def step():
        model.cleargrads()
        (abs(as_complex(model.p) ** 2 - TARGET) ** 2).sum().backward()
        optimizer.update()

    for _ in range(5):
        step()
    return as_complex(model.p.data)


def joined(parts):
    return parts[0] + 1j * parts[1]


@pytest.mark.parametrize("kind", ALL)
def test_each_optimizer_with_hooks(kind):
    close(trained(kind, joined(PARTS), lambda z: z), trained(kind, PARTS, joined), 1e-12)


def test_a_compiled_step():
    expected = trained(O.Adam, PARTS, joined)
    with np.testing.assert_no_warnings():
        close(trained(O.Adam, joined(PARTS), lambda z: z, dezero.compile), expected)


@pytest.mark.parametrize("name", ["w.npz", "w.safetensors"])
def test_weights_are_saved_and_loaded(tmp_path, name):
    if name.endswith("safetensors"):
        pytest.importorskip("safetensors", "0.7")
    saved, loaded = L.Linear(3, in_size=2, dtype=np.complex64), L.Linear(3, dtype=np.complex64)
    saved.W.data *= 1 + 2j
    saved.save_weights(tmp_path / name)
    loaded.load_weights(tmp_path / name)
    close(loaded.W, saved.W.data)
    with pytest.raises(ValueError, match="complex64"):
        L.Linear(3).load_weights(tmp_path / name)
