import zipfile

import numpy as np
import pytest

from edgednn.data import open_dataset
from edgednn.errors import EdgeDNNError
from tests.support.damage import survivors
from tests.support.datasets import feature_spec, image_spec, plain_image, voc, write

SPEC = image_spec(4, 4, 3)


def folder(root, *names):
    for name in names:
        plain_image(root / name)
    return root


def test_classes_are_sorted_folder_names_and_stray_files_do_not_count(tmp_path):
    folder(tmp_path, "dog/a.JPG", "dog/more/b.png", "Zebra/c.bmp", "猫/é.webp", "__MACOSX/dog/a.png", ".git/a.png")
    for stray in (".DS_Store", "dog/Thumbs.db", "dog/._a.JPG", "dog/a.txt", "README.txt", "dog/model.h5"):
        write(tmp_path / stray, "no image")
    dataset = open_dataset(tmp_path)
    assert (dataset.classes, dataset.labels.tolist(), dataset.warnings) == (("Zebra", "dog", "猫"), [0, 1, 1, 2], ())
    assert dataset.load(SPEC).shape == (4, 4, 4, 3)


def test_labels_set_the_order_whatever_the_case_or_accent_form(tmp_path):
    dataset = open_dataset(folder(tmp_path, "Cafe\u0301/a.png", "hot_dog/a.png"), ("hot dog", "tea", "café"))
    assert dataset.labels.tolist() == [2, 0]


def test_numbered_folders_are_places_among_the_labels(tmp_path):
    assert open_dataset(folder(tmp_path, "2/a.png", "10/a.png"), tuple("abcdefghijk")).labels.tolist() == [10, 2]


def test_a_folder_that_is_no_label_is_named(tmp_path):
    with pytest.raises(EdgeDNNError, match="not among the labels: 'dgo'"):
        open_dataset(folder(tmp_path, "cat/a.png", "dgo/a.png"), ("cat", "dog"))


def test_an_empty_class_keeps_its_number_as_in_keras(tmp_path):
    (folder(tmp_path, "a/1.png", "c/1.png") / "b").mkdir()
    dataset = open_dataset(tmp_path)
    assert dataset.labels.tolist() == [0, 2]
    assert "hold no images: b" in dataset.warnings[0]


@pytest.mark.parametrize("names", [("a.png", "b.png"), ("all/a.png", "all/b.png"), ("a.png", "b.png", "out/c.png")])
def test_images_without_classes(tmp_path, names):
    dataset = open_dataset(folder(tmp_path, *names))
    assert (len(dataset), dataset.labels, dataset.classes) == (len(names), None, ())


def test_wrapping_and_split_folders_are_no_classes(tmp_path):
    dataset = open_dataset(folder(tmp_path, "pets/train/cat/a.png", "pets/train/dog/a.png", "pets/valid/dog/a.png"))
    assert (dataset.classes, dataset.split("val").labels.tolist()) == (("cat", "dog"), [1])
    with pytest.raises(EdgeDNNError, match=r"no 'test' split\. It has train, val"):
        dataset.split("test")


@pytest.mark.parametrize(
    ("pattern", "train", "test", "other"),
    [
        ("{split}/{name}", "training_set", "test_set", "single_prediction/a.png"),
        ("{split}/{split}/{name}", "seg_train", "seg_test", "seg_pred/seg_pred/a.png"),
        ("pets/{split}/images/{name}", "Train Data", "test2017", "pets/cover.png"),
        ("{name}/{split}", "train", "testing", "a.png"),
        ("{split}/{name}", "train", "test", "validation/a.png"),
    ],
)
def test_a_splits_folder_is_never_a_class(tmp_path, pattern, train, test, other):
    folder(
        tmp_path, other, *(pattern.format(split=s, name=n) + "/a.png" for s in (train, test) for n in ("cat", "dog"))
    )
    dataset = open_dataset(tmp_path)
    assert (dataset.classes, list(dataset.splits)) == (("cat", "dog"), ["train", "test"])
    assert dataset.split("test").labels.tolist() == [0, 1] and test in dataset.split("test").name(0)


@pytest.mark.parametrize("classes", [("car", "train"), ("invalid", "valid"), ("mask", "rapid_test")])
@pytest.mark.parametrize("split", ["", "train/"])
def test_a_class_may_resemble_a_split(tmp_path, split, classes):
    assert open_dataset(folder(tmp_path, *(f"{split}{name}/a.png" for name in classes))).classes == classes


@pytest.mark.parametrize("separator", ["/", "\\"])
def test_a_zip_is_read_like_its_folder(tmp_path, separator):
    image = plain_image(tmp_path / "a.png").read_bytes()
    with zipfile.ZipFile(tmp_path / "pets.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("pets/café/a.png", "pets/dog/a.png", "__MACOSX/pets/dog/._a.png"):
            archive.writestr(name.replace("/", separator), image)
    dataset = open_dataset(tmp_path / "pets.zip")
    assert dataset.classes == ("café", "dog") and (dataset.load(SPEC) == (10, 20, 30)).all()
    with pytest.raises(EdgeDNNError, match="Cannot unpack"):
        open_dataset(write(tmp_path / "cut.zip", (tmp_path / "pets.zip").read_bytes()[:-30]))


def test_a_link_back_up_is_not_followed(tmp_path):
    (folder(tmp_path, "a/1.png", "b/1.png") / "a/up").symlink_to(tmp_path)
    assert len(open_dataset(tmp_path)) == 2


def test_unreadable_images_are_all_named_after_the_rest_are_read(tmp_path):
    write(folder(tmp_path, "a.png", "c.png") / "b.png", "")
    write(tmp_path / "d.jpg", "text")
    batches = open_dataset(tmp_path).batches(SPEC)
    assert next(batches).indices.tolist() == [0, 2]
    with pytest.raises(EdgeDNNError, match=r"(?s)b\.png.*d\.jpg"):
        next(batches)


def test_an_empty_folder_and_images_for_features_are_refused(tmp_path):
    with pytest.raises(EdgeDNNError, match="no images"):
        open_dataset(tmp_path)
    with pytest.raises(EdgeDNNError, match="takes features"):
        open_dataset(folder(tmp_path, "a.png")).load(feature_spec(4))


def test_voc_boxes_splits_and_faults(tmp_path):
    folder(tmp_path, "JPEGImages/a.jpg", "JPEGImages/b.JPG", "JPEGImages/bare.jpg", "JPEGImages/broken.jpg")
    write(tmp_path / "Annotations/a.xml", voc(("dog", 10, 5, 60, 25), ("cat", -1, 9, 0, 20), ("cat", 200, 0, 300, 9)))
    write(tmp_path / "Annotations/b.xml", voc(("cat", 50, 25, 150, 50)))
    write(tmp_path / "Annotations/broken.xml", "<annotation>")
    write(tmp_path / "Annotations/lost.xml", voc())
    write(tmp_path / "ImageSets/Main/train.txt", "a\r\n")
    write(tmp_path / "ImageSets/Main/test.txt", "b\n")
    dataset = open_dataset(tmp_path)
    assert (dataset.classes, [boxes.labels.tolist() for boxes in dataset.boxes]) == (("cat", "dog"), [[1], [0]])
    np.testing.assert_allclose(dataset.split("train").boxes[0].corners, [[0.1, 0.1, 0.6, 0.5]])
    np.testing.assert_allclose(dataset.split("test").boxes[0].corners, [[0.5, 0.5, 1, 1]])
    told = "\n".join(dataset.warnings)
    for fault in (
        "broken.xml is not",
        "lost.xml",
        "bare.jpg",
        "a.xml: box 2 (cat) has no area",
        "box 3 (cat) lies out",
    ):
        assert fault in told


@pytest.mark.parametrize(
    ("image", "label", "names", "text"),
    [
        ("images/val/a.jpg", "labels/val/a.txt", "data.yaml", "names:\n  0: yes\n  1: no\n"),
        ("valid/images/a.jpg", "valid/labels/a.txt", "data.yaml", "nc: 2\nnames: ['yes', 'no']\n"),
        ("val/a.jpg", "val/a.txt", "val/classes.txt", "yes\r\nno\r\n"),
    ],
)
def test_yolo_layouts(tmp_path, image, label, names, text):
    write(folder(tmp_path, image) / label, "1 0.5 0.5 0.2 0.4\n\n0 0.1 0.1 0.3 0.1 0.2 0.4\n")
    write(tmp_path / names, text)
    dataset = open_dataset(tmp_path).split("val")
    assert (dataset.classes, dataset.boxes[0].labels.tolist(), dataset.warnings) == (("yes", "no"), [1, 0], ())
    np.testing.assert_allclose(dataset.boxes[0].corners, [[0.4, 0.3, 0.6, 0.7], [0.1, 0.1, 0.3, 0.4]])
    assert open_dataset(tmp_path, ("no", "yes")).boxes[0].labels.tolist() == [0, 1]


def test_yolo_boxes_in_pixels_are_refused(tmp_path):
    write(folder(tmp_path, "images/a.jpg") / "labels/a.txt", "0 50 50 20 20\n")
    with pytest.raises(EdgeDNNError, match=r"a\.txt, line 1: the box is in pixels"):
        open_dataset(tmp_path)


def test_boxes_follow_a_crop(tmp_path):
    plain_image(tmp_path / "a.png", size=(100, 50))
    write(tmp_path / "a.xml", voc(("in", 50, 0, 100, 25), ("out", 0, 0, 26, 50)))
    dataset = open_dataset(tmp_path)
    (batch,) = dataset.batches(image_spec(8, 8, 3, fit="crop"))
    np.testing.assert_allclose(dataset.boxes[0].within(batch.regions[0]).corners, [[0.5, 0, 1, 0.5]])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Annotations/a.xml", voc(("cat", 1, 2, 30, 40))),
        ("labels/a.txt", "0 0.5 0.5 0.2 0.4\n"),
        ("data.yaml", "names:\n  0: cat\n  1: dog\n"),
    ],
)
def test_damaged_annotations_are_explained(tmp_path, name, text):
    if name == "data.yaml":
        write(tmp_path / "labels/a.txt", "1 0.5 0.5 0.2 0.4\n")
    path = write(folder(tmp_path, "images/a.jpg") / name, text)
    assert 0 < survivors(path, lambda: open_dataset(tmp_path)) < 300


def test_the_blood_cell_set(corpus):
    dataset = open_dataset(corpus / "data/bccd")
    assert {name: len(rows) for name, rows in dataset.splits.items()} == {"train": 205, "val": 87, "test": 72}
    assert np.bincount(np.concatenate([boxes.labels for boxes in dataset.boxes])).tolist() == [361, 4155, 372]
    assert not dataset.warnings
