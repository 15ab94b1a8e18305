import pickle
import unicodedata
import warnings

import numpy as np
import pytest

from dezero import DataLoader
from dezero import transforms as T
from dezero.datasets import ImageFolder, load_image, read_image
from tests.helpers import close

Image = pytest.importorskip("PIL.Image")


def folder(root, *names, size=(4, 4)):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, (255, 0, 51)).save(root / name, "PNG")
    return root


def named(dataset):
    return [dataset.classes[t] for _, t in dataset]


def test_labels_from_subfolders_past_stray_files(tmp_path):
    folder(tmp_path, "犬/1.PNG", "犬/more/2.Jpeg", "cat [old]/x_1.png", "cat [old]/._x_1.png")
    folder(tmp_path, "__MACOSX/犬/1.png", ".ipynb_checkpoints/1.png", "犬/.thumbs/1.png")
    for stray in ".DS_Store", "README.txt", "犬/Thumbs.db":
        (tmp_path / stray).write_text("stray")
    (tmp_path / "empty.png").mkdir()
    dataset = ImageFolder(tmp_path)
    assert named(dataset) == ["cat [old]", "犬", "犬"]
    assert dataset.labels() == {0: "cat [old]", 1: "犬"}
    x = dataset[0][0]
    assert (x.shape, x.dtype) == ((3, 4, 4), np.float32)
    close(x[:, 0, 0], [1, 0, 0.2])


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("x_12.JPG", "x"),
        ("golden_retriever_3.png", "golden_retriever"),
        ("7_15.png", "7"),
        ("cat.12.jpg", "cat"),
        ("cat-1.png", "cat"),
        ("cat 1.png", "cat"),
        ("cat12.png", "cat"),
        ("cat_left.png", "cat"),
        ("cat (2).png", "cat"),
        ("o_1 (1).png", "o"),
        ("o_1 - Copy.png", "o"),
        ("o_1 copy 2.png", "o"),
        ("o-1.png.png", "o"),
        ("o_1 - コピー (2).png", "o"),
        ("o_1のコピー2.png", "o"),
        ("o_1 (another copy).png", "o"),
        ("o_1 - 副本.png", "o"),
        ("Copy of o_1.png", "o"),
        ("猫＿１（２）.png", "猫"),
        (unicodedata.normalize("NFD", "café_1.png"), "café"),
    ],
)
def test_labels_from_names(tmp_path, name, label):
    assert named(ImageFolder(folder(tmp_path, name))) == [label]


def listed(root, names):
    return folder(root, *[f"{name}.png" for name in names.split(",")])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ("1_cat,2_cat", "cat"),
        ("1_cat,2_cat,3_golden_retriever,4_golden_retriever (1)", "cat golden_retriever"),
        ("001猫,002犬,003猫", "犬 猫"),
        ("2024-01-05 cat,2024-01-06 dog,dog_3", "cat dog"),
        ("img_1_cat,img_2_dog,img_3_dog", "cat dog"),
        ("cat_1,cat_1_flipped,dog_1,dog_1_flipped", "cat dog"),
        ("cat_1_small,dog_1_small", "cat dog"),
        ("cat_2024-01-05,cat_2024-02-05 at 10.00.01,dog_20240105_120000", "cat dog"),
        ("0_ab,0_cd,1_ef,1_gh", "0 1"),
        ("0_1,0_2,1_1,1_2,1_left", "0 1"),
        ("cat,cat (2),dog,dog copy", "cat dog"),
        ("cat_1,cat_1 2,dog_1", "cat dog"),
        ("images/o_1,images/x_1,__MACOSX/images/._o_1", "o x"),
        ("download/pets/cat/1,download/pets/dog/1", "cat dog"),
        ("download/images/o_1,download/images/x_1", "o x"),
        ("train/cat/1,train/dog/1", "cat dog"),
        ("faces/1,faces/2,faces/more/3", "faces"),
        ("faces/IMG_1,faces/DSC_1", "faces"),
        ("car/1,train/1", "car train"),
        ("bullet_train/1,test_tube/1,a/1,b/1,c/1", "a b bullet_train c test_tube"),
        ("cat/IMG_1,cat/DSC_1,dog/IMG_1,dog/DSC_1", "cat dog"),
    ],
)
def test_folders_as_people_have_them(tmp_path, names, classes):
    assert ImageFolder(listed(tmp_path, names)).classes == classes.split()


@pytest.mark.parametrize(
    ("names", "message", "classes"),
    [
        ("o_5_10,o_6_10", "2 classes, such as .* have one image each", "o_5 o_6"),
        ("1_cat,2_cat,1_dog,2_dog", r"\['cat', 'dog'\] or \['1', '2'\]", "cat dog"),
        ("a/cat/1,a/dog/1,b/cat/1,b/dog/1", r"each of them holds \['cat', 'dog'\]", "a b"),
        ("cat/train/1,cat/test/1,dog/train/1,dog/test/1", "which are mixed", "cat dog"),
        ("a/o_1,a/x_1,b/o_1,b/x_1", r"each of them holds \['o', 'x'\]", "a b"),
        ("cat/1,cat - コピー/1,dog/1", "copy of 'cat'", "cat dog"),
        ("train/cat/1,train/dog/1,new/1", "train counts as one class", "new train"),
        ("images/1,masks/1", "count as classes", "images masks"),
        ("IMG_1,DSC_1", "count as classes", "DSC IMG"),
        ("IMG_1,IMG_2", "count as classes", "IMG"),
        ("Screenshot 2024-01-02 at 9.00.01,a_1", "count as classes", "Screenshot a"),
        ("data/cat/1,data/dog/1,docs/figure", "data counts as one class", "data docs"),
        ("Cat/1,cat/2,dog/1", r"\['Cat', 'cat'\] look like one class", "Cat cat dog"),
    ],
)
def test_what_is_ambiguous_is_said_until_classes_settle_it(tmp_path, names, message, classes):
    with pytest.warns(UserWarning, match=message):
        assert ImageFolder(listed(tmp_path, names)).classes == classes.split()
    if "copy" not in message:
        with warnings.catch_warnings(action="error"):
            assert {*named(ImageFolder(tmp_path, classes=classes.split()))} == {*classes.split()}


@pytest.mark.parametrize("twin", ["cat 2", " cat"])
def test_folders_that_look_alike_are_reported(tmp_path, twin):
    with pytest.warns(UserWarning, match="look like one class"):
        assert len(ImageFolder(listed(tmp_path, f"cat/1,{twin}/1,dog/1")).classes) == 3


def test_classes_choose_the_reading(tmp_path):
    listed(tmp_path / "a", "1_cat,2_cat,1_dog,2_dog")
    assert named(ImageFolder(tmp_path, classes=["1", "2"])) == ["1", "1", "2", "2"]
    assert named(ImageFolder(tmp_path, classes=["a", "b"])) == ["a"] * 4


@pytest.mark.parametrize(
    "parts",
    [
        "training_set,test_set",
        "seg_train,seg_test,seg_pred",
        "TrainData,ValData",
        "train,test1",
        "学習用,テスト用",
        "トレーニング,テスト",
    ],
)
@pytest.mark.parametrize("layout", ["{}/cat/1", "archive/{}/cat.1"])
def test_the_parts_of_a_dataset_are_no_classes(tmp_path, parts, layout):
    with pytest.raises(ValueError, match="holds the parts"):
        ImageFolder(listed(tmp_path, ",".join(map(layout.format, parts.split(",")))))


def test_a_dim_image_of_16_bits_is_reported(tmp_path):
    Image.fromarray(np.uint16([[100, 4095]])).save(tmp_path / "scan.tif")
    with pytest.warns(UserWarning, match="almost black"):
        load_image(tmp_path / "scan.tif")


def test_letter_case_in_names_is_one_class(tmp_path):
    with pytest.warns(UserWarning, match="upper and lower"):
        assert ImageFolder(folder(tmp_path, "O_1.png", "o_2.png", "X_1.png")).classes == ["X", "o"]


def test_images_that_are_left_out_are_reported(tmp_path):
    with pytest.warns(UserWarning, match="preview.png"):
        assert named(ImageFolder(folder(tmp_path, "a/1.png", "b/1.png", "preview.png"))) == [
            "a",
            "b",
        ]


def test_one_hot_and_given_classes(tmp_path):
    dataset = ImageFolder(folder(tmp_path, "x_1.png"), one_hot=True, classes=["o", "x", "z"])
    np.testing.assert_array_equal(dataset[0][1], np.float32([0, 1, 0]), strict=True)


def test_mixed_sizes_make_a_batch(tmp_path):
    folder(tmp_path, "a_1.png", size=(9, 9))
    folder(tmp_path, "a_2.png", "b_1.png", size=(6, 2))
    assert next(DataLoader(ImageFolder(tmp_path), 3))[0].shape == (3, 3, 2, 6)
    dataset = ImageFolder(tmp_path, (5, 3), "L")
    assert dataset[0][0].shape == (1, 3, 5)
    close(pickle.loads(pickle.dumps(dataset))[0][0], load_image(dataset.paths[0], "L", (5, 3)))
    assert ImageFolder(tmp_path, transform=T.ToArray())[0][0].shape == (3, 9, 9)


def test_a_transform_cannot_spoil_later_epochs(tmp_path):
    def spoil(image):
        before = image.getpixel((0, 0))
        image.putpixel((0, 0), 0)
        return before

    dataset = ImageFolder(folder(tmp_path, "a_1.png"), size=2, transform=spoil)
    assert dataset[0][0] == dataset[0][0] == (255, 0, 51)


def palette():
    image = Image.fromarray(np.uint8([[0, 1]]))
    image.putpalette([100] * 3 + [0] * 3)
    return image


@pytest.mark.parametrize(
    ("name", "image", "options"),
    [
        ("gray.png", np.uint8([[100, 255]]), {}),
        ("gray key.png", np.uint8([[100, 0]]), {"transparency": 0}),
        ("rgb key.png", np.uint8([[[100] * 3, [0] * 3]]), {"transparency": (0, 0, 0)}),
        ("gray alpha.png", np.uint8([[[0, 155], [0, 0]]]), {}),
        ("rgba.png", np.uint8([[[0, 0, 0, 155], [9, 9, 9, 0]]]), {}),
        ("palette.png", palette(), {"transparency": 1}),
        ("palette.gif", palette(), {"transparency": 1}),
        ("16.png", np.uint16([[25700, 65535]]), {}),
        ("16 key.png", np.uint16([[25700, 3]]), {"transparency": 3}),
        ("16.pgm", np.uint16([[25700, 65535]]), {}),
        ("16 big-endian.tif", np.array([[25700, 65535]], ">u2"), {}),
        ("8 in 32.tif", np.int32([[100, 255]]), {}),
        ("16 in 32.tif", np.int32([[25700, 65535]]), {}),
        ("float.tif", np.float32([[100 / 255, 1]]), {}),
        ("cmyk.tif", Image.fromarray(np.uint8([[100, 255]])).convert("CMYK"), {}),
    ],
)
def test_every_encoding_reads_as_gray_then_white(tmp_path, name, image, options):
    if name in ("16 key.png", "16.pgm"):
        pytest.importorskip("PIL", "11")  # earlier ones read these, but cannot write them
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(tmp_path / name, **options)
    for mode in "L", "RGB":
        close(load_image(tmp_path / name, mode) * 255, [[[100, 255]]] * len(mode))


@pytest.mark.parametrize("size", [None, (8, 16)])
def test_exif_rotation(tmp_path, size):
    image, exif = Image.new("L", (128, 64)), Image.Exif()
    image.paste(255, (0, 0, 64, 64))
    exif[0x0112] = 6  # shown turned clockwise, so the left half is on top
    image.save(tmp_path / "photo.jpg", exif=exif)
    upright = read_image(tmp_path / "photo.jpg", "L", size)
    assert upright.size == (size or (64, 128))
    close(np.asarray(upright)[[0, -1], -1], [255, 0], atol=3)


@pytest.mark.parametrize("keep", [0, 10, 50])
def test_a_broken_image_is_named(tmp_path, keep):
    path = folder(tmp_path, "a_1.png", "a_2.png") / "a_2.png"
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(ValueError, match="a_2.png is not a readable image"):
        list(ImageFolder(tmp_path, size=4))


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        ([], {}, "no images"),
        (["photo.png"], {}, "photo.png shows no class"),
        (["train/a/1.png", "test/a/1.png"], {}, "parts"),
        (["a_1.png"], {"classes": ["b"]}, "not among"),
        (["a_1.png"], {"mode": "gray"}, "mode"),
        (["a_1.png"], {"size": -1}, "size"),
    ],
)
def test_mistakes(tmp_path, names, options, message):
    with pytest.raises(ValueError, match=message):
        ImageFolder(folder(tmp_path, *names), **options)
