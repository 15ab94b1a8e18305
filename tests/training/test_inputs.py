import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero import DataLoader, PadCollate, WeightedSampler
from dezero.models import MLP
from tests.training import runs

X, T = runs.blobs()
M = np.sign(X[::-1])  # of the same shape and dtype, so that the book would stack the two
PIECES = [slice(i, i + 32) for i in (0, 32)]


class Masked(dezero.Model):
    def __init__(self):
        np.random.seed(0)
        self.linear = L.Linear(3, in_size=3)

    def forward(self, x, mask=None):
        return self.linear(x * mask)


@dataclasses.dataclass
class Sample:
    mask: np.ndarray
    label: int
    x: np.ndarray


def generate():
    return ((X[s], M[s], T[s]) for s in PIECES)


FORMS = {
    "arrays": lambda: (X, M, T),
    "tuple of arrays": lambda: ((X, M), T),
    "dict of arrays": lambda: ({"mask": M, "x": X}, T),
    "one dict": lambda: {"mask": M, "labels": T, "x": X},
    "triples": lambda: list(zip(X, M, T, strict=True)),
    "nested": lambda: [((x, m), t) for x, m, t in zip(X, M, T, strict=True)],
    "loader": lambda: DataLoader(FORMS["nested"](), 32, shuffle=False),
    "dataclasses": lambda: list(map(Sample, M, T, X)),
    "list of batches": lambda: list(generate()),
    "function": lambda: generate,
}


@pytest.mark.filterwarnings("ignore:predict")
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_several_inputs(form):
    want, model = Masked(), Masked()
    optimizer = dezero.optimizers.Adam().setup(want)
    for s in PIECES * 2:
        runs.step(want, optimizer, X[s], T[s], mask=M[s])
    options = {"epochs": 2, "shuffle": False, "progress": False}
    history = dezero.fit(model, form(), validation=form(), **options)
    assert_array_equal(runs.flat(model), runs.flat(want))
    assert history["val_loss"][-1] == pytest.approx(F.softmax_cross_entropy(want(X, M), T).item())
    if form is not FORMS["arrays"]:
        assert_allclose(dezero.predict(model, form()), want(X, M).data, atol=1e-6)


def test_predict_tells_an_input_from_a_label():
    assert_array_equal(dezero.predict(lambda x, mask: x * mask, (X, M)), X * M)
    assert_array_equal(dezero.predict(lambda x, mask: x * mask, (X, M, T)), X * M)
    assert_array_equal(dezero.predict(lambda x, mask=1: x * mask, {"x": X, "mask": M}), X * M)
    with pytest.warns(UserWarning, match="taken for the label"):
        assert_array_equal(dezero.predict(lambda x, mask=1: x * mask, (X, M)), X)


def test_a_model_of_one_input_gets_the_books_stacked_tuple():
    assert dezero.predict(lambda x: x, FORMS["nested"]()).shape == (50, 2, 3)


def test_lists_of_samples_are_not_taken_for_batches():
    images, sequences = np.ones((5, 3, 2, 2)), np.ones((5, 4, 2))
    for x, options in (images, {}), (sequences, {"batch_size": 2}), (X, {}):
        assert dezero.predict(lambda x: x, list(zip(x, x, strict=True)), **options).shape == x.shape


def test_predict_pads_and_keeps_the_order_of_a_weighted_loader():
    items = [(np.arange(1, n + 1), 0) for n in (1, 2, 3)]
    options = {"collate": PadCollate(lengths=True), "sampler": WeightedSampler([1, 0, 0])}
    y = dezero.predict(lambda ids, n: ids * n[:, None], DataLoader(items, 2, **options))
    assert y.tolist() == [[1, 0, 0], [2, 4, 0], [3, 6, 9]]


def test_a_pytorch_loader():
    torch = pytest.importorskip("torch")
    tensors = torch.utils.data.TensorDataset(*map(torch.tensor, (X, M, T)))
    got = dezero.evaluate(Masked(), torch.utils.data.DataLoader(tensors, 7))
    assert got == pytest.approx(dezero.evaluate(Masked(), (X, M, T)))
    ours = dezero.DataLoader(tensors, 7, collate=torch.utils.data.default_collate)
    assert dezero.evaluate(lambda x, mask: x * (type(x) is np.ndarray), ours) == pytest.approx(
        dezero.evaluate(lambda x: x, (X, T))
    )


def test_a_generator_that_shuffles_resumes_exactly(tmp_path):
    def run(path, stop=None):
        def shuffled():
            for part in np.random.permutation(50).reshape(5, 10):
                if optimizer.t == stop:
                    raise KeyboardInterrupt
                yield X[part] + np.random.rand(), T[part]

        model, optimizer, _ = runs.make()
        options = {"checkpoint": tmp_path / path, "checkpoint_every": 1, "progress": False}
        return dezero.fit(model, shuffled, optimizer=optimizer, epochs=3, **options)

    with pytest.raises(KeyboardInterrupt):
        run("broken", stop=7)
    assert run("broken") == run("whole")


def test_one_epoch_of_a_generator():
    assert dezero.fit(MLP((3,)), iter([(X, T)]), progress=False)["epoch"] == [1]
