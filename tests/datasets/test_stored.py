import gzip
import hashlib
import io
import pickle
import tarfile

import numpy as np
import pytest

from dezero.datasets import CIFAR10, CIFAR100, MNIST, FashionMNIST, ImageNet, Shakespear, read_idx
from tests.helpers import close

IMAGES = np.random.default_rng(0).integers(256, size=(3, 28, 28), dtype=np.uint8)
PHOTO = np.random.default_rng(1).integers(256, size=(3, 32, 32), dtype=np.uint8)


def sha256(body):
    return hashlib.sha256(body).hexdigest()


def idx(array, shape=None):
    shape = shape or np.shape(array)
    return (
        bytes([0, 0, 8, len(shape)]) + np.array(shape, ">u4").tobytes() + np.uint8(array).tobytes()
    )


def mnist_files(labels=(7, 0, 9)):
    parts = {
        "train-images-idx3": IMAGES,
        "train-labels-idx1": labels,
        "t10k-images-idx3": IMAGES[:1],
        "t10k-labels-idx1": [4],
    }
    return {f"{name}-ubyte.gz": gzip.compress(idx(x), mtime=0) for name, x in parts.items()}


def cifar_files():
    files = {f"data_batch_{i}.bin": [i] for i in range(1, 6)}
    files |= {"test_batch.bin": [9], "train.bin": [19, 99], "test.bin": [2, 3]}
    return {f"cifar/{name}": bytes(ids) + PHOTO.tobytes() for name, ids in files.items()}


def tar(files):
    body = io.BytesIO()
    with tarfile.open(fileobj=body, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return body.getvalue()


def write(folder, files):
    for name, body in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(body)
    return folder


def test_mnist_items(tmp_path):
    root = write(tmp_path, mnist_files())
    x, t = pickle.loads(pickle.dumps(MNIST(root=root)))[2]
    np.testing.assert_array_equal(x, IMAGES[2].ravel() / np.float32(255), strict=True)
    assert t == 9
    x, t = MNIST(False, None, root=str(root))[0]
    np.testing.assert_array_equal(x, IMAGES[:1], strict=True)
    assert t == 4


def test_idx_files_as_browsers_and_mirrors_leave_them(tmp_path):
    files = {"raw/Train-Images.idx3-ubyte": idx(IMAGES), "raw/train_labels.gz": idx([1, 2, 3])}
    assert FashionMNIST(root=write(tmp_path, files)).label.tolist() == [1, 2, 3]


def test_the_two_mnists_download_once_and_apart(server, monkeypatch):
    for kind, labels in (MNIST, [1, 2, 3]), (FashionMNIST, [4, 5, 6]):
        server.files = mnist_files(labels)
        monkeypatch.setattr(kind, "url", server.url)
        monkeypatch.setattr(kind, "checksums", [sha256(body) for body in server.files.values()])
        assert kind().label.tolist() == kind().label.tolist() == labels
        assert len(kind(train=False)) == 1
    assert len(server.requests) == 8


def test_checksums_guard_downloads_and_the_error_tells_the_way_out(server, monkeypatch):
    monkeypatch.setattr(FashionMNIST, "url", server.url)
    server.files = mnist_files()
    with pytest.raises(OSError, match="save it as .*fashion-mnist.train-images-idx3-ubyte.gz"):
        FashionMNIST()
    write(server.cache / "fashion-mnist", mnist_files())
    assert len(FashionMNIST()) == 3


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"", "starts with"),
        (b"<html>Not found</html>", "starts with"),
        (idx(IMAGES)[:9], "within its header"),
        (idx(IMAGES)[:-1], "claims"),
        (idx(IMAGES) + b"\0", "holds more"),
        (gzip.compress(idx(IMAGES))[:-20], "ended before"),
        (gzip.compress(idx(IMAGES, (2**31, 28, 28))), "more than the file can hold"),
    ],
    ids=range(7),
)
def test_a_bad_idx_file_is_named(tmp_path, body, message):
    with pytest.raises(ValueError, match=f"bad.gz.*{message}"):
        read_idx(write(tmp_path, {"bad.gz": body}) / "bad.gz")


@pytest.mark.parametrize(("labels", "message"), [([1, 2], "2 labels"), ([1, 2, 26], "0 to 9")])
def test_labels_of_another_set(tmp_path, labels, message):
    with pytest.raises(ValueError, match=message):
        MNIST(root=write(tmp_path, mnist_files(labels)))


@pytest.mark.parametrize("kind", [MNIST, CIFAR10, CIFAR100, Shakespear])
def test_a_root_without_the_files_downloads_nothing(kind, server, monkeypatch, tmp_path):
    monkeypatch.setattr(kind, "url", server.url + "f")
    for root in tmp_path, tmp_path / "absent":
        with pytest.raises(FileNotFoundError, match=root.name):
            kind(root=root)
    assert not server.requests


@pytest.mark.parametrize("form", ["archive", "folder of the archive", "unpacked", "download"])
def test_cifar(form, server, monkeypatch, tmp_path):
    name, body = "cifar-10-binary.tar.gz", tar(cifar_files())
    monkeypatch.setattr(CIFAR10, "url", server.url + name)
    monkeypatch.setattr(CIFAR10, "checksum", sha256(body))
    server.files[name] = body
    write(tmp_path, cifar_files() if form == "unpacked" else server.files)
    root = {"archive": tmp_path / name, "download": None}.get(form, tmp_path)
    train = CIFAR10(root=root)
    assert train.label.tolist() == [1, 2, 3, 4, 5]
    np.testing.assert_array_equal(train[4][0], np.float32(PHOTO) * 2 - 1, strict=True)
    assert CIFAR10(False, root=root).label.tolist() == [9]


def test_cifar100(tmp_path):
    root = write(tmp_path, cifar_files())
    assert [CIFAR100(label_type=kind, root=root)[0][1] for kind in ("fine", "coarse")] == [99, 19]
    close(CIFAR100(False, None, root=root)[0][0], PHOTO)
    with pytest.raises(ValueError, match="label_type"):
        CIFAR100(label_type="medium", root=root)


def test_bad_cifar_archives(tmp_path):
    whole, huge = tar(cifar_files()), tarfile.TarInfo("test_batch.bin")
    huge.size = 10**9
    for body, message in [
        (b"<html>", "not a whole"),
        (whole[: len(whole) // 2], "not a whole"),
        (whole[:-8] + bytes(8), "CRC"),
        (gzip.compress(huge.tobuf()), "claims 1,000,000,000 bytes"),
        (tar({"cifar-10-batches-py/test_batch": b"a pickle"}), "binary version"),
        (tar({"test_batch.bin": bytes(3072)}), "not whole records"),
        (tar({"test_batch.bin": b"\x0a" * 3073}), "0 to 9"),
    ]:
        with pytest.raises(ValueError, match=message):
            CIFAR10(False, root=write(tmp_path, {"c.tgz": body}) / "c.tgz")


def test_names_of_classes():
    assert (CIFAR10.labels()[0], MNIST.labels()[7]) == ("airplane", "7")
    assert list(FashionMNIST.labels().items())[-1] == (9, "Ankle boot")
    for kind, count in ("fine", 100), ("coarse", 20):
        assert len(set(CIFAR100.labels(kind).values())) == count


def test_show(tmp_path, monkeypatch):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    monkeypatch.setattr(pyplot, "show", lambda: None)
    write(tmp_path, mnist_files() | cifar_files())
    for kind, tile in (MNIST, IMAGES[0]), (CIFAR10, PHOTO.transpose(1, 2, 0)):
        kind(False, root=tmp_path).show(2, 3)
        close(pyplot.gci().get_array(), np.vstack([np.hstack([tile] * 3)] * 2))
        pyplot.close()


@pytest.mark.parametrize("body", [b"to be\n", b"\xef\xbb\xbfto be\r\n"])
def test_shakespear(body, server, monkeypatch, tmp_path):
    server.files["input.txt"] = body
    monkeypatch.setattr(Shakespear, "url", server.url + "input.txt")
    monkeypatch.setattr(Shakespear, "checksum", sha256(body))
    for text in Shakespear(), Shakespear(root=write(tmp_path, server.files)):
        assert list(text) == [(i, i + 1) for i in range(5)]
        assert "".join(text.id_to_char.values()) == "to be\n"
        assert text.char_to_id["b"] == 3


def test_imagenet_names_are_parsed_not_run(server, monkeypatch, tmp_path):
    monkeypatch.setattr(ImageNet, "url", server.url + "names.txt")
    server.files["names.txt"] = b"{0: 'tench, Tinca tinca',\n 1: \"potter's wheel\"}"
    assert ImageNet.labels() == {0: "tench, Tinca tinca", 1: "potter's wheel"}
    with pytest.raises(ValueError, match="dict from ids"):
        ImageNet.labels(write(tmp_path, {"names.txt": b"dict(a=1)"}))


def test_a_folder_in_the_place_of_train_is_reported(tmp_path):
    (tmp_path / "input.txt").write_text("abc")
    with pytest.warns(UserWarning, match="root="):
        Shakespear("./data", root=tmp_path)
