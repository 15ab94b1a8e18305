"""float16 and bfloat16 are for storage: results keep the dtype, and are computed in float32."""

import numpy as np
import pytest

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero import Variable, optimizers
from dezero.dtypes import finfo
from dezero.models import Sequential
from tests.cases import all_cases, complex_numbers
from tests.cases.case import Case
from tests.cases.numpy_functions import LINALG
from tests.helpers import close, gradient


@pytest.fixture(params=["float16", "bfloat16"])
def half(request):
    if request.param == "bfloat16":
        pytest.importorskip("ml_dtypes")
    return np.dtype(request.param)


LAPACK = {case.name for case in LINALG} - {"vector norms"} | {"polyfit"}
LAPACK |= {f"scipy {name}" for name in ("solve_triangular", "cholesky", "expm", "sqrtm")}
COMPLEX = {case.name for case in complex_numbers.CASES}
"""LAPACK and complex numbers have no half precision, so these may return float32."""


def values_and_gradients(case, primals, cotangents):
    xs = [Variable(x) for x in primals]
    ys = case.run(*xs)
    total = sum(np.sum(y.astype(np.float64) * c) for y, c in zip(ys, cotangents, strict=True))
    total.backward()
    return [y.data for y in ys] + [x.grad.data for x in xs if x.grad is not None]


def check(case, half, cotangents):
    primals = [x.astype(half) for x in case.primals]
    wanted = values_and_gradients(case, [x.astype(np.float32) for x in primals], cotangents)
    found = values_and_gradients(case, primals, cotangents)
    for i, (got, want) in enumerate(zip(found, wanted, strict=True)):
        if want.dtype != np.float32:
            assert got.dtype == want.dtype
        elif got.dtype != half:
            assert got.dtype == np.float32 and case.name in LAPACK | COMPLEX and i < len(cotangents)
        scale = max(np.abs(want).max(initial=0), 1e-3)
        close(got.astype(np.float64), want, rtol=0, atol=8 * float(finfo(half).eps) * scale)


@pytest.mark.parametrize("case", all_cases(), ids=repr)
def test_every_operation_gives_the_result_of_float32(case, half):
    check(case, half, case.cotangents())


LONG = 5000  # a running sum of ones stops at 256 in bfloat16, and at 2048 in float16

LONG_SUMS = {
    "sum": lambda x: F.sum(x, 0),
    "mean": lambda x: F.mean(x, 0),
    "std": lambda x: np.std(x, 0),
    "average": lambda x: np.average(x, 0, x),
    "cov": lambda x: np.cov(x.T),
    "cumsum": lambda x: np.cumsum(x, 0),
    "norm": lambda x: np.linalg.norm(100 * x, axis=0),
    "einsum": lambda x: np.einsum("ij,ij->j", x, x),
    "broadcast": lambda x: x[0] * x,
    "repeated index": lambda x: x[np.zeros(LONG, int)],
    "softmax": lambda x: F.softmax(x, 0),
    "log_softmax": lambda x: F.log_softmax(x, 0),
    "logsumexp": lambda x: F.logsumexp(x, 0),
    "cross-entropy": lambda x: F.softmax_cross_entropy(x.T, np.array([0, 1])),
    "cross-entropy of many": lambda x: F.softmax_cross_entropy(x, np.zeros(LONG, int)),
    "squared error": lambda x: F.mean_squared_error(x, x[::-1]),
    "absolute error": lambda x: F.l1_loss(x, 0 * x),
    "batch norm": lambda x: L.BatchNorm()(x),
    "layer norm": lambda x: L.LayerNorm()(x.T),
    "RMS norm": lambda x: L.RMSNorm()(x.T),
    "average pooling": lambda x: F.average_pooling(x.reshape(1, 1, 100, 100), 100),
    "convolution": lambda x: F.conv2d(
        x.reshape(1, 1, 100, 100), x[:2].reshape(1, 1, 2, 2), x[0, :1]
    ),
    "attention": lambda x: F.scaled_dot_product_attention(x[:3], x, x),
    "trapezoid": lambda x: np.trapezoid(x, axis=0),
    "convolve": lambda x: np.convolve(x[:, 0], x[:, 1], "valid"),
}


@pytest.mark.parametrize("name", LONG_SUMS)
def test_long_sums_are_made_in_float32(name, half):
    rng = np.random.default_rng(0)
    x = rng.uniform(0.5, 1.5, (LONG, 2)).astype(half)
    case = Case(name, LONG_SUMS[name], x.astype(np.float64))
    shape = case.run(Variable(*case.primals))[0].shape
    check(case, half, [rng.uniform(0.5, 1.5, shape).astype(half).astype(np.float64)])


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (np.arctan, 300),  # x * x overflows
        (np.arcsinh, 300),
        (F.tanh, 4),  # 1 - y * y cancels
        (F.sigmoid, 7),
        (lambda x: 300 / x, 300),
        (np.log10, 30_000),
        (lambda x: x**-1.5, 0.02),
        (F.gelu, -3),
    ],
)
def test_slopes_are_computed_in_float32(f, x, half):
    x = np.array([x], half)
    wanted = dezero.grad(lambda x: f(x).sum())(x.astype(np.float64))
    v = Variable(x)
    slopes = [gradient(f(v), v, create_graph).data for create_graph in (False, True)]
    for slope in [*slopes, dezero.jvp(f, (x,), (np.ones_like(x),))[1]]:
        assert slope.dtype == half
        step, least = float(finfo(half).eps), float(finfo(half).smallest_subnormal)
        close(slope.astype(np.float64), wanted, rtol=2 * step, atol=least / 2)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("make", [optimizers.MomentumSGD, optimizers.Adam])
def test_a_model_trains_and_is_saved_in_half_precision(make, compiled, half, tmp_path):
    def new_model():
        return Sequential(L.Linear(8, dtype=half), L.LayerNorm(), F.relu, L.Linear(2, dtype=half))

    model, x = new_model(), np.random.randn(32, 4).astype(half)
    optimizer = make(0.05).setup(model)
    optimizer.add_hook(optimizers.ClipGrad(1.0))

    def step(x, t):
        model.cleargrads()
        loss = F.softmax_cross_entropy(model(x), t)
        loss.backward()
        optimizer.update()
        return loss

    step = dezero.compile(step) if compiled else step
    losses = [float(step(x, (x[:, 0] > 0).astype(int))) for _ in range(30)]
    assert losses[-1] < losses[0] / 3
    assert {v.dtype for p in model.params() for v in (p, p.grad)} == {half}
    model.save_weights(tmp_path / "weights.npz")
    (again := new_model()).load_weights(tmp_path / "weights.npz")
    assert again(x).dtype == half and (again(x).data == model(x).data).all()
