"""Training, saving and the transforms on the device, against the same on the host."""

import numpy as np
import pytest

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero import Parameter, Variable, cuda
from dezero import optimizers as O
from dezero.datasets import ArrayDataset
from dezero.models import GPT, MLP
from tests.gpu.compare import assert_matches, to_gpu
from tests.gpu.models import MODELS, make, randn, weights
from tests.helpers import holder

every_model = pytest.mark.parametrize("name", MODELS)
both_modes = pytest.mark.parametrize(
    "mode", [lambda f: f, dezero.compile], ids=["eager", "compiled"]
)
pytestmark = pytest.mark.filterwarnings("error:dezero.compile runs")


def trained(name, gpu, mode, optimizer=None):
    model, _, step, batch = make(name, gpu, optimizer)
    step = mode(step)
    return [step(*[x.copy() for x in batch]).data for _ in range(6)], weights(model)


@every_model
@both_modes
def test_training_follows_the_host(cupy, name, mode):
    assert_matches(trained(name, True, mode), trained(name, False, lambda f: f))


@both_modes
@pytest.mark.parametrize("kind", [O.SGD, O.AdaGrad, O.RMSprop, O.AdaDelta, O.Adam, O.AdamW])
def test_optimizers_with_hooks_and_a_schedule(cupy, kind, mode):
    def optimizer():
        made = kind().set_schedule(O.CosineDecay(10))
        made.add_hook(O.WeightDecay(0.1))
        made.add_hook(O.ClipGrad(0.5))
        return made

    expected = trained("mlp", False, lambda f: f, optimizer())
    assert_matches(trained("mlp", True, mode, optimizer()), expected)


def test_one_update_of_many_kinds_of_parameter(cupy):
    def updated(place):
        np.random.seed(0)
        shared = place(randn(5))
        arrays = [place(randn(n, 3)) for n in range(70)] + [
            place(randn(3000, 3)),
            place(randn(1)).reshape(()),
        ]
        arrays += [place(randn(4, 3)).T, place(randn(4).astype("d")), place(randn(4).astype("e"))]
        for group in (arrays, [shared, shared, shared[::2]]):
            model = holder(all=list(map(Parameter, group)))
            optimizer = O.Adam(0.1).setup(model)
            for step in range(3):
                for param in model.all[step:]:
                    param.grad = place(np.asarray(randn(1, *param.shape[::-1])[0].T, param.dtype))
                optimizer.update()
                model.cleargrads()
        return arrays, shared

    assert_matches(updated(cupy.asarray), updated(np.asarray))


def test_a_subclass_sees_the_update_that_it_asked_for(cupy):
    class Projected(O.SGD):
        def update_one(self, param):
            super().update_one(param)
            param.data = np.maximum(param.data, 0)

    model = holder(w=Parameter(cupy.ones(2)))
    model.w.grad = cupy.asarray([5.0, 0.5])
    Projected(1.0).setup(model).update()
    assert model.w.data.tolist() == [0, 0.5]


def test_optimizer_state_follows_the_model(cupy):
    (model, _, step, batch), (twin, _, twin_step, _) = (
        make("mlp", False, O.Adam(0.1)) for _ in "ab"
    )
    for each in (step, twin_step):
        np.random.seed(0)
        each(*batch)
    for move, arrays in [(model.to_gpu, to_gpu(batch)), (model.to_cpu, batch)] * 2:
        move()
        step(*arrays)
        twin_step(*batch)
    model.to_gpu()
    assert_matches(weights(model), weights(twin))


@pytest.mark.parametrize("saved_on_gpu", [True, False])
def test_files_cross_devices(cupy, tmp_path, saved_on_gpu):
    model, optimizer, step, batch = make("cnn", saved_on_gpu, O.Adam(0.01))
    step(*batch)
    model.save_weights(tmp_path / "weights.npz")
    dezero.save_checkpoint(tmp_path / "run.npz", model, optimizer)
    assert {cuda.is_cupy(x) for x in weights(model)} == {saved_on_gpu}

    other, other_optimizer, other_step, other_batch = make("cnn", not saved_on_gpu, O.Adam(0.01))
    other_step(*other_batch)
    other_step(*other_batch)
    on_gpu, on_cpu = (model, other) if saved_on_gpu else (other, model)
    other.load_weights(tmp_path / "weights.npz")
    assert_matches(weights(on_gpu), weights(on_cpu), slack=0)
    dezero.load_checkpoint(tmp_path / "run.npz", other, other_optimizer)
    step(*batch)
    other_step(*other_batch)
    assert_matches(weights(on_gpu), weights(on_cpu))


def test_weights_load_into_lazy_layers_on_the_device(cupy, tmp_path):
    saved, model, x = MLP((4, 2)), MLP((4, 2)), randn(3, 5)
    expected = saved(x)
    saved.save_weights(tmp_path / "weights.npz")
    model.to_gpu()
    model.load_weights(tmp_path / "weights.npz")
    assert_matches(model(cupy.asarray(x)), expected)


@pytest.mark.parametrize("compiled", [False, True])
def test_fit_evaluate_and_predict(cupy, compiled):
    pytest.importorskip("tqdm")
    x = randn(40, 3)

    def run(gpu):
        np.random.seed(0)
        model, loader = MLP((5, 3)), dezero.DataLoader(ArrayDataset(x, x.argmax(axis=1)), 8)
        if gpu:
            model.to_gpu()
            loader.to_gpu()
        dezero.fit(model, loader, epochs=2, metrics=[F.accuracy], compile=compiled, progress=False)
        scores = dezero.evaluate(model, loader)
        return weights(model), scores, cuda.as_numpy(dezero.predict(model, loader))

    got, expected = run(True), run(False)
    assert_matches(got[0], expected[0])
    assert got[1] == pytest.approx(expected[1], rel=1e-4)
    np.testing.assert_allclose(got[2], expected[2], atol=1e-4)


def test_transforms_and_graph(cupy):
    def f(x):
        return F.sum(F.tanh(x) * F.softmax(x, -1)[::-1])

    def results(x):
        graph = dezero.Graph(f, dezero.Spec(x.shape, x.dtype))
        passes = [(graph.forward(x * scale), graph.backward()) for scale in (1, 2, 3)]
        derivatives = dezero.jacobian(F.sigmoid)(x), dezero.hessian(f)(x)
        per_example = dezero.vmap(dezero.grad(dezero.checkpoint(f)))(np.stack([x, 2 * x]))
        return passes, derivatives, per_example

    x = np.random.randn(2, 3)
    assert_matches(results(cupy.asarray(x)), results(x))


def test_a_transform_survives_a_refilled_buffer(cupy):
    def f(x):
        buffer, total = cupy.zeros(2), 0
        for value in (1.0, 10.0):
            buffer.fill(value)
            total = total + F.sum(x * buffer)
        return total

    assert dezero.grad(f)(cupy.ones(2)).tolist() == [11, 11]


def test_generation(cupy):
    model, prompt = GPT(11, 6, 8, 2, 1), np.array([[1, 2], [3, 4]])
    expected = model.generate(prompt, 6)
    model.to_gpu()
    assert_matches(model.generate(cupy.asarray(prompt), 6), expected)
    assert model.generate(cupy.asarray(prompt), 2, temperature=1.0, top_k=3).shape == (2, 4)


@both_modes
def test_one_seed_repeats_dropout(cupy, mode):
    drop, x, draws = mode(lambda x: F.dropout(x)), cupy.ones(64), []
    for seed in (1, 2, 1, 1, 2):
        dezero.seed(seed)
        draws.append(drop(x).data.tolist())
    assert draws[0] == draws[2] == draws[3] != draws[1] == draws[4]


@pytest.mark.parametrize(
    ("operation", "f"),
    [
        ("Add", lambda a, b: a + b),
        ("Mul", lambda a, b: a * b.data),
        ("MatMul", F.matmul),
        ("Linear", F.linear),
        ("Concatenate", lambda a, b: F.concatenate([a, b])),
        ("Conv2d", lambda a, b: F.conv2d(a[None, None], b[None, None])),
        ("LayerNorm", lambda a, b: F.layer_norm(a, b[0], b[1])),
        ("Attention", lambda a, b: F.scaled_dot_product_attention(a, b, b)),
        ("SoftmaxCrossEntropy", lambda a, b: F.softmax_cross_entropy(a, b.data[0].astype(int))),
    ],
)
def test_mixing_devices_names_the_operation_and_the_fix(cupy, operation, f):
    a, b = Variable(cupy.ones((2, 2))), Variable(np.ones((2, 2)))
    for pair in ((a, b), (b, a)):
        with pytest.raises(TypeError, match=f"{operation}.*GPU.*CPU.*to_gpu"):
            f(*pair)


def test_a_model_that_was_left_on_the_host(cupy):
    with pytest.raises(TypeError, match="Linear.*to_gpu"):
        L.Linear(3, in_size=2)(cupy.ones((1, 2), np.float32))


@both_modes
def test_labels_are_checked_unless_that_is_switched_off(cupy, mode, monkeypatch):
    model, _, step, (x, t) = make("mlp", True)
    step = mode(step)
    for _ in range(4):
        step(x, t)
    before = list(map(cuda.as_numpy, weights(model)))
    with pytest.raises(ValueError, match=r"labels must lie in \[0, 2\], but one is 3"):
        step(x, t + 1)
    assert_matches(weights(model), before, slack=0)
    monkeypatch.setattr(cuda, "check_labels", False)
    assert np.isfinite(step(x, t + 1).item())


def warm_step(name, mode):
    _, optimizer, step, batch = make(name, True, O.Adam())
    optimizer.add_hook(O.ClipGrad(1))
    step = mode(step)
    for _ in range(5):
        step(*batch)
    return lambda: step(*batch)


@every_model
@both_modes
def test_a_step_reads_nothing_back_but_the_label_check(stand_in, name, mode, monkeypatch):
    step = warm_step(name, mode)
    # A GPT checks tokens, positions and labels. Compiled, it knows the positions beforehand.
    checks = {"mlp": 1, "cnn": 1, "gpt": 2 if mode is dezero.compile else 3}.get(name, 0)
    for checked in (True, False):
        monkeypatch.setattr(cuda, "check_labels", checked)
        monkeypatch.setattr(stand_in.ndarray, "waits", 0)
        step()
        assert stand_in.ndarray.waits == checked * checks


SPIN = """extern "C" __global__ void spin(volatile int* stop) {
    for (long long start = clock64(); !*stop && clock64() - start < 4000000000;) {}
}"""


@every_model
@both_modes
def test_the_host_runs_ahead_of_a_busy_card(gpu, name, mode, monkeypatch):
    """A kernel holds the card until it is told to stop, or for some seconds."""
    monkeypatch.setattr(cuda, "check_labels", False)
    step, stream = warm_step(name, mode), gpu.cuda.get_current_stream()
    memory = gpu.cuda.alloc_pinned_memory(4)
    stop = np.frombuffer(memory, np.int32, 1)
    stop[0] = 0
    gpu.RawKernel(SPIN, "spin")((1,), (1,), (memory.ptr,))
    spun = stream.record()
    step()
    waited = spun.done
    stop[0] = 1
    stream.synchronize()
    assert not waited
