"""The array API namespace, by itself and under einops and SciPy."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dezero
from dezero import Variable, grad, vmap
from tests.cases.case import normal
from tests.functions.oracle import agrees
from tests.helpers import close

xp = Variable(np.zeros(1)).__array_namespace__()


def test_every_array_that_comes_out_is_a_variable():
    x = Variable(normal(2, 2))
    made = xp.zeros(2), xp.arange(3), xp.asarray(1), xp.fft.fftfreq(4), xp.eye(2, device=x.device)
    found = xp.argmax(x), xp.isnan(x), xp.zeros_like(x), *xp.nonzero(x), *xp.unique_counts(x)
    for y in (*made, *found, xp.linalg.slogdet(x).sign):
        assert isinstance(y, Variable)
    assert not any(y.requires_grad for y in made)
    assert xp.finfo(x).eps == np.finfo(float).eps and xp.result_type(x, xp.complex64).kind == "c"
    assert xp.asarray(x) is x and xp.asarray(x, copy=True) is not x and x.to_device("cpu") is x


def test_where_the_standard_differs_from_numpy():
    close(xp.argsort(xp.asarray([1.0, 3, 1, 3]), descending=True), [1, 3, 0, 2])
    close(grad(lambda x: xp.sort(x, descending=True)[0])(np.array([1.0, 3, 2])), [0, 1, 0])
    close(grad(lambda x: xp.sum(xp.reshape(xp.full((2, 3), x), (6,), copy=True)))(1.0), 6)
    close(grad(lambda x: xp.sum(xp.asarray([x, 2 * x], dtype=xp.float32)))(1.0), 3)


def test_a_transform_leaves_the_effect_of_an_update_in_place():
    def f(x):
        xp = x.__array_namespace__()
        total = same = xp.zeros(2) + xp.asarray([1.0, 2.0]) * x
        total += x * x
        return xp.sum(same)

    close(dezero.value_and_grad(f)(np.ones(2))[0], f(np.ones(2)))
    close(grad(f)(np.ones(2)), [3, 4])


def test_only_a_module_with_array_namespace_gets_variables_from_comparisons():
    code, x = "[x > 0, ~(x == 0) & (x <= 1)]", Variable(np.array([-1.0, 2.0]))
    ordinary, standard = eval(code, {"x": x}), eval(code, {"x": x, "array_namespace": None})
    for plain, variable in zip(ordinary, standard, strict=True):
        assert type(plain) is np.ndarray and np.array_equal(variable.data, plain)
        assert isinstance(variable, Variable)


def test_unknown_versions_and_devices_are_refused():
    with pytest.raises(ValueError, match="1999"):
        xp.zeros(1).__array_namespace__(api_version="1999.12")
    with pytest.raises(ValueError, match="'cpu' or 'gpu'"):
        xp.zeros(1, device="tpu")
    with pytest.raises(TypeError, match="drop the derivative"):
        Variable(np.zeros(1)).to_device("gpu")


def test_einops():
    einops = pytest.importorskip("einops.array_api")

    def program(x):
        packed, shapes = einops.pack([x, x[0] ** 2], "* h w")
        return [
            einops.rearrange(x, "b (h k) w -> k (b w) h", k=2),
            einops.rearrange([x, x * x], "n b h w -> b (n h) w"),
            einops.repeat(x, "b h w -> b (h 2) w n", n=2),
            *(einops.reduce(x, "b h w -> w b", how) for how in ("sum", "mean", "max", "prod")),
            *einops.unpack(packed, shapes, "* h w"),
        ]

    x = normal(2, 4, 3)
    agrees(program, x)
    close(einops.asnumpy(Variable(x).detach()), x)
    gradient = grad(lambda x: sum(np.sin(y).sum() for y in program(x)))
    close(vmap(gradient)(x[None])[0], gradient(x))
    close(dezero.compile(gradient)(x), gradient(x))


def scipys_functions_differentiate():
    from scipy import fft, integrate, signal, special, stats
    from scipy.spatial.transform import Rotation

    def program(x):
        return [
            *(special.logsumexp(x, axis=1), special.log_softmax(x), special.erf(x)),
            *(stats.zscore(x), stats.skew(x), stats.entropy(x * x), stats.variation(x)),
            *(stats.pearsonr(x[0], x[1]).statistic, stats.gstd(x * x)),
            *(fft.irfft(fft.rfft(x) ** 2), signal.fftconvolve(x, x), integrate.simpson(x)),
            Rotation.from_rotvec(x[:, :3]).as_matrix(),
        ]

    def loss(x):
        return sum(np.sin(y).sum() for y in program(x))

    x, v = normal(3, 5), normal(3, 5, seed=1)
    agrees(program, x)
    slope = (loss(x + 1e-6 * v) - loss(x - 1e-6 * v)) / 2e-6
    close(np.sum(grad(loss)(x) * v), slope, 1e-5)
    close(dezero.jvp(loss, (x,), (v,))[1], slope, 1e-5)
    agrees(lambda x: stats.ttest_ind(x[0], x[1]).statistic, x)
    with pytest.raises(RuntimeError, match="spence has no derivative"):
        grad(lambda x: special.spence(x))(1.5)


def test_scipy():
    """SciPy reads its switch when it is imported, so this needs a process of its own."""
    pytest.importorskip("scipy", "1.18")
    done = subprocess.run(
        [sys.executable, "-m", "tests.functions.test_array_api"],
        env={**os.environ, "SCIPY_ARRAY_API": "1"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    scipys_functions_differentiate()
