"""Boxes, points and splits as other tools write them."""

import json

import numpy as np
import pytest
from PIL import Image, ImageOps

from edgednn.data import open_dataset
from edgednn.errors import EdgeDNNError
from tests.support.damage import survivors
from tests.support.datasets import plain_image, voc, write

BOX = [0.6, 0.55, 0.8, 0.65]
COCO = {
    "categories": [
        {"id": 7, "name": "cat", "supercategory": "pets"},
        {"id": 0, "name": "pets", "supercategory": "none"},
        {"id": 2, "name": "dog", "supercategory": "pets"},
    ],
    "images": [{"id": 5, "file_name": "a.png", "width": 100, "height": 200}],
    "annotations": [{"image_id": 5, "category_id": 7, "bbox": [60, 110, 20, 20], "keypoints": [65, 116, 2, 0, 0, 0]}],
}


def split_names(dataset, root):
    return {
        split: [dataset.name(row).removeprefix(str(root)).replace("\\", "/") for row in rows]
        for split, rows in dataset.splits.items()
    }


@pytest.mark.parametrize(
    ("settings", "points"),
    [("kpt_shape: [2, 2]", ".65 .58 0 0"), ("kpt_shape: [2, 3]", ".65 .58 2 0 0 0"), ("", ".65 .58 2.000 0 0 0")],
)
def test_a_pose_line_is_a_box_and_its_points(tmp_path, settings, points):
    plain_image(tmp_path / "images/a.png")
    write(tmp_path / "labels/a.txt", f"0 .7 .6 .2 .1 {points}\n")
    (boxes,) = open_dataset(write(tmp_path / "data.yaml", f"names: [hand]\n{settings}\n")).boxes
    np.testing.assert_allclose(boxes.corners, [BOX], rtol=1e-6)
    np.testing.assert_allclose(boxes.points, [[[0.65, 0.58, 2], [0, 0, 0]]])
    np.testing.assert_allclose(boxes.within((0.5, 0, 1, 1)).points[0, 0], [0.3, 0.58, 2], rtol=1e-6)


def test_points_that_could_be_an_outline_need_their_shape(tmp_path):
    write(plain_image(tmp_path / "a.png").with_suffix(".txt"), "0 .7 .6 .2 .1 .65 .58 .75 .62\n")
    with pytest.raises(EdgeDNNError, match="kpt_shape"):
        open_dataset(tmp_path)


def test_a_folder_without_labels_is_not_taken_for_backgrounds(tmp_path):
    for name in ("train/a", "train/b", "backgrounds/c", "test/d"):
        plain_image(tmp_path / f"images/{name}.png")
    write(tmp_path / "labels/train/a.txt", "0 .5 .5 .2 .2\n")
    dataset = open_dataset(tmp_path)
    assert [dataset.name(row)[-5] for row in range(len(dataset))] == ["c", "a", "b"]


def test_voc_counts_pixels_from_one(tmp_path):
    edges = "<xmin>1</xmin><ymin>11</ymin><xmax>100</xmax><ymax>11</ymax>"
    text = voc().replace("</annotation>", f"<object><name>line</name><bndbox>{edges}</bndbox></object></annotation>")
    write(plain_image(tmp_path / "a.png").with_suffix(".xml"), text)
    np.testing.assert_allclose(open_dataset(tmp_path).boxes[0].corners, [[0, 10 / 50, 1, 11 / 50]])


def photo(path, orientation, labelled_upright):
    """Its box is drawn around a white patch, before or after Pillow turns it. The result is the upright box."""
    image, exif = Image.new("L", (40, 20)), Image.Exif()
    image.paste(255, (24, 2, 36, 8))
    exif[0x0112] = orientation
    image.save(path, exif=exif)
    with Image.open(path) as stored:
        upright = ImageOps.exif_transpose(stored)
    seen = upright if labelled_upright else image
    write(path.with_suffix(".xml"), voc(("patch", *seen.getbbox()), size=seen.size))
    return np.divide([upright.getbbox()], upright.size * 2)


@pytest.mark.parametrize("labelled_upright", [False, True])
def test_boxes_follow_every_exif_orientation(tmp_path, labelled_upright):
    expected = [photo(tmp_path / f"{number}.png", number, labelled_upright) for number in range(1, 9)]
    np.testing.assert_allclose([boxes.corners for boxes in open_dataset(tmp_path).boxes], expected, atol=1e-6)


def test_a_half_turn_alone_does_not_show_how_it_was_labelled(tmp_path):
    photo(tmp_path / "a.png", 3, labelled_upright=False)
    with pytest.raises(EdgeDNNError, match="EXIF turns it"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    "files",
    [
        {"data.yaml": "train: images/day\nval: images/night\nnames: [cat]"},
        {"data.yaml": "path: ../elsewhere\ntrain: [../images/day/]\nval: C:\\sets\\images\\night\ntest:"},
        {"data.yaml": "train: a.txt\nval: b.txt", "a.txt": "./images/day/1.png", "b.txt": "./images/night/1.png"},
        {"train.txt": "/home/me/images/day/1.png\n", "valid.txt": "data/images/night/1.png\n"},
    ],
)
def test_splits_come_from_data_yaml_and_whole_paths(tmp_path, files):
    for folder in ("day", "night"):
        plain_image(tmp_path / f"images/{folder}/1.png")
        write(tmp_path / f"labels/{folder}/1.txt", "0 .5 .5 .2 .2\n")
    for name, text in files.items():
        write(tmp_path / name, text)
    assert split_names(open_dataset(tmp_path), tmp_path) == {
        "train": ["/images/day/1.png"],
        "val": ["/images/night/1.png"],
    }


@pytest.mark.parametrize(
    ("folder", "file"),
    [("{}", "{}/_annotations.coco.json"), ("images/{}2017", "annotations/instances_{}2017.json")],
    ids=["roboflow", "coco"],
)
def test_coco(tmp_path, folder, file):
    for split in ("train", "val"):
        plain_image(tmp_path / folder.format(split) / "a.png")
        path = write(tmp_path / file.format(split), json.dumps(COCO))
    dataset = open_dataset(tmp_path)
    assert split_names(dataset, tmp_path) == {split: [f"/{folder.format(split)}/a.png"] for split in ("train", "val")}
    assert (dataset.classes, dataset.boxes[0].labels.tolist(), dataset.warnings) == (("dog", "cat"), [1], ())
    np.testing.assert_allclose(dataset.boxes[0].corners, [BOX])
    np.testing.assert_allclose(dataset.boxes[0].points, [[[0.65, 0.58, 2], [0, 0, 0]]])
    assert len(open_dataset(path)) == 1
    assert 0 < survivors(path, lambda: open_dataset(tmp_path)) < 300


def test_edge_impulse_classes(tmp_path):
    for split, label in (("training", "dog"), ("testing", "cat")):
        plain_image(tmp_path / split / "a.png")
        files = [{"path": "a.png", "category": split, "label": {"type": "label", "label": label}}]
        path = write(tmp_path / split / "info.labels", json.dumps({"version": 1, "files": files}))
    dataset = open_dataset(tmp_path)
    assert (dataset.classes, dataset.split("train").labels.tolist()) == (("cat", "dog"), [1])
    assert 0 < survivors(path, lambda: open_dataset(tmp_path)) < 300


@pytest.mark.parametrize("name", ["info.labels", "bounding_boxes.labels"])
def test_edge_impulse_boxes(tmp_path, name):
    plain_image(tmp_path / "a.png", size=(100, 200))
    boxes = [{"label": "cat", "x": 60, "y": 110, "width": 20, "height": 20}]
    listed = {"files": [{"path": "a.png", "label": {"type": "label", "label": "-"}, "boundingBoxes": boxes}]}
    write(tmp_path / name, json.dumps(listed if name == "info.labels" else {"boundingBoxes": {"a.png": boxes}}))
    np.testing.assert_allclose(open_dataset(tmp_path).boxes[0].corners, [BOX])
