import io
import signal

import numpy as np
import pytest

import dezero.layers as L
from dezero.models import MLP, Sequential
from tests.helpers import close, holder, param

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(params=["npz", "safetensors"])
def path(request, tmp_path):
    if request.param == "safetensors":
        pytest.importorskip("safetensors")
    return tmp_path / f"w.{request.param}"


def used(model):
    model(X)
    return model


def test_round_trip_into_lazy_and_used_models(path):
    model = used(MLP((4, 2)))
    model.save_weights(path)
    for other in MLP((4, 2)), used(MLP((4, 2))):
        assert other.load_weights(path) == []
        np.testing.assert_array_equal(other(X).data, model(X).data, strict=True)


def test_the_file_has_the_books_keys_and_each_name_of_a_tied_parameter(tmp_path):
    model = used(MLP((2,)))
    model.head = model.l0
    model.save_weights(tmp_path / "model.v1")
    with np.load(tmp_path / "model.v1.npz") as file:
        assert file.files == ["l0/W", "l0/b", "head/W", "head/b"]
        close(file["head/W"], model.l0.W.data)
    assert model.load_weights(tmp_path / "model.v1") == []


def test_a_file_of_the_books_package_loads_and_the_model_stays_float32(tmp_path):
    arrays = {"l0/W": np.ones((3, 2)), "l0/b": np.ones(2, np.float32), "unused/W": None}
    arrays |= {f"l1/{name}": np.ones(2) for name in ("gamma", "beta", "avg_mean", "avg_var")}
    np.savez_compressed(tmp_path / "w.npz", **arrays)
    model = Sequential(L.Linear(2), L.BatchNorm())
    model.unused = L.Linear(1, nobias=True)
    model.load_weights(tmp_path / "w.npz")
    close(model.l0.W, np.ones((3, 2)))
    assert model(X).dtype == np.float32
    assert model.unused.W.data is None


def test_a_model_saved_before_its_first_call(path):
    L.Linear(2).save_weights(path)
    layer = L.Linear(2)
    layer.load_weights(path)
    assert layer(X).shape == (2, 2)
    with pytest.raises(ValueError, match="W: stored before its layer's first call"):
        layer.load_weights(path)


def test_every_mismatch_is_named_and_nothing_changes(path):
    stored = holder(fits=param([1]), wide=param([1, 2]), real=param([0.5]), extra=param(0))
    stored.lazy = L.Linear(2, nobias=True, in_size=3)
    stored.save_weights(path)
    model = holder(fits=param([0]), wide=param([0]), real=param([0], int), norm=L.RMSNorm())
    model.lazy = L.Linear(5, nobias=True)
    with pytest.raises(ValueError) as error:
        model.load_weights(path)
    assert str(error.value).splitlines()[1:] == [
        "  wide: stored with shape (2,), but the model needs (1,)",
        "  real: stored as float64, but the model needs int64",
        "  norm/gamma: in the model, but not stored",
        "  lazy/W: stored with shape (3, 2), but the model needs (?, 5)",
        "  extra: stored, but not in the model",
    ]
    close(model.fits, [0])
    skipped = model.load_weights(path, strict=False)
    assert skipped == ["wide", "real", "norm/gamma", "lazy/W", "extra"]
    close(model.fits, [1])
    close(model.wide, [0])


def test_damage_in_a_later_array_changes_nothing():
    file = io.BytesIO()
    np.savez(file, a=np.ones(1), b=np.full(10_000, 7.0))
    damaged = bytearray(file.getvalue())
    damaged[50_000] ^= 1
    model = holder(a=param([0]), b=param(np.zeros(10_000)))
    with pytest.raises(ValueError, match="CRC"):
        model.load_weights(io.BytesIO(damaged))
    close(model.a, [0])


def test_a_tied_parameter_needs_one_value():
    model = holder(a=param([0]))
    model.b = model.a
    model.load_state_dict({"b": [1.0]})
    with pytest.raises(ValueError, match="b: tied to a"):
        model.load_state_dict({"a": [2.0], "b": [3.0]})
    close(model.a, [1])


def test_dtypes_are_kept_and_overflow_is_refused():
    model = holder(p=param([0], np.float16))
    model.load_state_dict({"p": np.array([2.0])})
    assert model.p.dtype == np.float16
    with pytest.raises(ValueError, match="too large for float16"):
        model.load_state_dict({"p": np.array([1e6])})


def test_loading_another_models_state_copies_it():
    model, target = used(MLP((2,))), MLP((2,))
    target.load_state_dict(model.state_dict())
    close(target.l0.W, model.l0.W.data)
    assert not np.shares_memory(target.l0.W.data, model.l0.W.data)


def test_parameters_may_be_named_like_arguments_of_savez(path):
    holder(file=param(1), allow_pickle=param(2)).save_weights(path)
    model = holder(file=param(0), allow_pickle=param(0))
    model.load_weights(path)
    assert [p.item() for p in model.params()] == [1, 2]


def test_two_parameters_of_one_name_are_refused(path):
    with pytest.raises(ValueError, match="two Parameters named d/1"):
        holder(d={1: param(0), "1": param(0)}).save_weights(path)


def test_the_size_limit_is_adjustable(path):
    model = holder(p=param(np.zeros(100)))
    model.save_weights(path)
    with pytest.raises(ValueError, match="max_bytes=799"):
        model.load_weights(path, max_bytes=799)


def test_a_full_disk_keeps_the_previous_file(path):
    resource = pytest.importorskip("resource")
    model = holder(p=param([3]))
    model.save_weights(path)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8192, limits[1]))
    try:
        with pytest.raises(OSError):
            holder(p=param(np.random.rand(20_000))).save_weights(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
