"""Whole programs that the table does not cover: each gives the CPU's results, or says why not."""

import numpy as np
import pytest

import dezero
import dezero.functions as F
import dezero.layers as L
import dezero.numpy as dnp
from dezero import datasets
from dezero import optimizers as O
from dezero import transforms as T
from dezero.scipy import integrate, optimize, special, stats
from tests.gpu.compare import assert_matches, to_gpu
from tests.gpu.models import weights

pytestmark = pytest.mark.filterwarnings("error:dezero.compile runs")


def writes(x):
    u = dnp.zeros_like(x, shape=(5, 3))
    u[0], u[1:] = [1, 2, 3], x
    u[1:-1] += x[1:] * u[2:]
    u[u > 2] = 0
    u[[0, 1], [1, 1]] = x[2, :2]
    u[[4, 3, 4]] = x[:3] ** 2  # the last of a repeated index stays
    return u


def complex_writes(x):
    z = np.fft.fft(x)
    z.imag = x * x
    return abs(z[[0, 0, 2]])


def loop(x):
    def grow(carry):
        return carry[0] + 1, carry[1] * 1.5

    return dezero.while_loop(lambda carry: carry[1].sum() < 30, grow, (0, x), max_steps=9)[1]


PROGRAMS = {
    "writes": writes,
    "complex writes": complex_writes,
    "a list of Variables": lambda x: dnp.array([[x[0, 0], 1], [x[1, 1], 2]]),
    "scan": lambda x: dezero.scan(lambda c, row: (np.sin(c + row.sum()), c * row), 0.0, x)[1],
    "scan in segments": lambda x: dezero.scan(
        lambda c, _: (np.sin(c), c), x, length=5, reverse=True, checkpoint=True
    )[1],
    "cond": lambda x: dezero.cond(x.sum() > 0, np.sin, np.cos, x),
    "while_loop": loop,
    "random": lambda x: dezero.random.normal(x, 0.0) * dezero.random.integers(3, 4, like=x),
    "scipy": lambda x: special.gammaln(x) + stats.norm.cdf(x) + stats.t.logpdf(x, 3),
    "ids in a list": lambda x: F.segment_softmax(x, [0, 2, 2, 0], 3),
    "labels in a list": lambda x: F.softmax_cross_entropy(
        x, [0, 1, -1, 2], ignore_index=-1, weight=[1, 2, 3], label_smoothing=0.1, reduction="none"
    ),
}
MODES = {
    "eager": lambda f: f,
    "compiled": dezero.compile,
    "vmap": lambda f: lambda x: dezero.vmap(f)(np.stack([x, 0.9 * x])),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_values_and_gradients(cupy, name, mode):
    program, x = PROGRAMS[name], np.random.default_rng(0).random((4, 3))
    f = dezero.value_and_grad(lambda x: np.sum(np.sin(program(x))))
    expected, f = (MODES[mode](f) if mode == "vmap" else f)(x), MODES[mode](f)
    for _ in range(3):
        assert_matches(f(cupy.asarray(x)), expected)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_nan_wins_its_segment(cupy, dtype):
    arrays = np.array([3, -1, np.nan, -5], dtype), np.array([2, 0, 2, 0])
    assert_matches(F.segment_max(*to_gpu(arrays), 3), np.array([-1, 0, np.nan], dtype))


def write_into_a_host_array(x):
    u = dnp.zeros(2)
    u[0] = x[0]
    return u


@pytest.mark.parametrize(
    "f",
    [
        write_into_a_host_array,
        lambda x: optimize.brentq(lambda t: t * t - x.sum(), 0, 9),
        lambda x: integrate.solve_ivp(lambda t, y: -y, (0, 1), x).y,
    ],
)
def test_what_needs_the_cpu_says_so(cupy, f):
    with pytest.raises(TypeError, match="to_cpu"):
        dezero.grad(lambda x: f(x).sum())(cupy.ones(2))


def test_export_needs_the_cpu(cupy):
    pytest.importorskip("onnx")
    layer, constant = L.Linear(3), cupy.ones(2, np.float32)
    layer.to_gpu()
    for model in (layer, lambda x: x + constant):
        with pytest.raises(ValueError, match="on a GPU"):
            dezero.export_onnx(model, dezero.Spec((None, 2), np.float32))


class Tagger(dezero.Model):
    def __init__(self):
        self.embed, self.read = L.EmbedID(9, 4), L.GRUSequence(2, bidirectional=True)
        self.block = L.TransformerBlock(
            4, 2, norm_first=False, cross_attention=True, kv_heads=1, rotary=F.rotary
        )
        self.mean, self.out = dezero.Buffer(np.zeros(4, np.float32)), L.Linear(3)

    def forward(self, ids, mask, lengths):
        h, _ = self.read(self.embed(ids), lengths=lengths)
        h = self.block(h, padding_mask=mask, memory=h, memory_padding_mask=mask)
        self.mean = 0.9 * self.mean + 0.1 * h.mean(axis=(0, 1))
        return self.out(h - self.mean)


def fit_tagger(gpu, epochs, workers=0, **options):
    np.random.seed(0)
    words = [np.random.randint(9, size=n) for n in (3, 1, 2, 3)]
    items = [{"ids": ids, "mask": ids >= 0, "label": ids % 3} for ids in words]
    pad = dezero.PadCollate({"label": -1}, lengths=True, multiple=3)
    sampler = dezero.WeightedSampler([1, 2, 3, 4])
    loader = dezero.DataLoader(items, 2, collate=pad, sampler=sampler, workers=workers)
    model, average = Tagger(), O.MovingAverage(0.5)
    if gpu:
        model.to_gpu()
    optimizer = O.MomentumSGD(0.1).setup(model)
    optimizer.add_group(model.embed, lr=0.3, weight_decay=0.1)

    def loss(y, t):
        return F.softmax_cross_entropy(y, t, axis=-1, ignore_index=-1)

    options |= {"accumulate": 2, "average": average, "progress": False}
    dezero.fit(model, loader, loss, optimizer, epochs, **options)
    own = [x.copy() for x in weights(model)]
    average.copy_to_model()
    return own, weights(model)


@pytest.mark.parametrize("options", [{"workers": 1}, {"compile": True}], ids=str)
def test_a_resumed_tagger_follows_the_host(cupy, options, tmp_path):
    pytest.importorskip("tqdm")
    fit_tagger(True, 1, checkpoint=tmp_path / "run.npz")
    resumed = fit_tagger(True, 3, checkpoint=tmp_path / "run.npz", **options)
    assert_matches(resumed, fit_tagger(False, 3))


def test_a_dataset_on_the_device_is_split_and_augmented(cupy):
    def batch(images, labels):
        np.random.seed(0)
        steps = [T.RandomCrop(6, 2), T.RandomResizedCrop(4), T.ColorJitter(0.2, 0.2, 0.2, 0.1)]
        dataset = datasets.ArrayDataset(images, labels, T.Compose(steps))
        return next(dezero.DataLoader(datasets.random_split(dataset, [3, 1])[0], 2))

    arrays = np.random.rand(4, 3, 6, 6).astype(np.float32), np.arange(4)
    assert_matches(batch(*to_gpu(arrays)), batch(*arrays))


def test_initialisers_and_astype_stay_on_the_device(cupy):
    layer = L.Linear(3, in_size=3)
    layer.to_gpu()
    L.init.orthogonal(layer.astype(np.float64).W)
    assert_matches(layer.W.data @ layer.W.data.T, np.eye(3))
