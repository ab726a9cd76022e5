"""Recipes, the defaults chosen from the data, and its division."""

import shutil
import tomllib

import numpy as np
import pytest

from edgednn.errors import EdgeDNNError
from edgednn.training.job import read_request
from edgednn.training.recipe import parse, read_document, to_toml
from tests.support.damage import survivors
from tests.support.datasets import voc, write
from tests.support.training import MODELS, arrays, job_for, rings, shapes, stripes


@pytest.mark.parametrize("path", sorted(MODELS.glob("*/*.toml")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_bundled_recipes_survive_being_written_out(path):
    recipe = parse(read_document(path))
    assert parse(tomllib.loads(to_toml(recipe))) == recipe


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[training]\nlearning_rat = 0.1", "did you mean learning_rate"),
        ("epochs = 3", r"epochs belongs under \[training\]"),
        ("[network]\nseed = 3", "seed belongs at the top"),
        ("[training]\nbatch = 0\nmomentum = 2", "training.batch should be from 1.*training.momentum should be"),
        ("[network]\nactivation = 'swish'", "one of 'relu'"),
        ("[training]\nlearning_rate = nan", "finite"),
        ("[training]\nlearning_rate = .1", "not valid TOML.*line 2"),
        ('[data]\npath = "c:\\new"', "forward slashes"),
        ("name = '../outside'", "plain file name"),
        ("board = 'uno'", "maixduino"),
        ("a = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda value: value[:30],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(EdgeDNNError, match=message):
        read_document(write(tmp_path / "recipe.toml", text))


def test_a_recipe_from_notepad_reads_the_same(tmp_path):
    clean = MODELS / "digits" / "recipe.toml"
    for encoding in ("utf-8-sig", "utf-16"):
        saved = write(tmp_path / "r.toml", clean.read_text().replace("\n", "\r\n").encode(encoding))
        assert read_document(saved) == read_document(clean)


def test_damaged_recipes_end_in_a_result_or_an_explanation(tmp_path):
    path = write(tmp_path / "r.toml", to_toml(parse(read_document(MODELS / "photos" / "recipe.toml"))))
    assert 0 < survivors(path, lambda: read_document(path), 600) < 600


def test_paths_start_from_the_recipe_and_options_win():
    document, data, _ = read_request(MODELS / "line", None, {"training": {"epochs": 2}})
    assert data.resolve() == MODELS / "data" / "line.csv"
    assert (document["name"], document["training"]["epochs"], document["training"]["optimizer"]) == ("line", 2, "sgd")


@pytest.mark.parametrize(
    ("answers", "task", "classes"),
    [
        (lambda x: 3 * x + 10, "regress", ()),
        (lambda x: x / 7, "regress", ()),
        (lambda x: x % 3 + 1, "classify", ("1", "2", "3")),
        (lambda x: x % 2 * 2 - 1, "classify", ("-1", "1")),
        (lambda x: "ab"[x % 2], "classify", ("a", "b")),
    ],
)
def test_a_tables_answers_decide_the_task(tmp_path, answers, task, classes):
    job = job_for(write(tmp_path / "t.csv", "size,kind\n" + "".join(f"{x},{answers(x)}\n" for x in range(60))))
    assert (job.recipe.task, job.split.classes, job.input.shape) == (task, classes, (1,))


def test_splits_are_stratified_disjoint_and_seeded(tmp_path):
    data = arrays(tmp_path, np.arange(200.0)[:, None], np.arange(200) < 40)
    first, again, other = (job_for(data, seed=seed).split for seed in (1, 1, 2))
    parts = first.train, first.validation, first.test
    assert [np.bincount(part.dataset.labels).tolist() for part in parts] == [[112, 28], [24, 6], [24, 6]]
    assert sorted(np.concatenate([part.samples for part in parts]).ravel()) == list(range(200))
    assert np.array_equal(first.test.samples, again.test.samples)
    assert not np.array_equal(first.test.samples, other.test.samples)


def test_the_datas_own_test_split_is_kept(tmp_path):
    stripes(tmp_path / "train"), stripes(tmp_path / "test", (("across", 2), ("down", 3)), size=18)
    split = job_for(tmp_path).split
    assert (len(split.train), len(split.validation), len(split.test)) == (34, 6, 5)


def test_copies_of_an_image_never_lie_on_both_sides(tmp_path):
    for path in list(stripes(tmp_path).glob("*/*.png")):
        shutil.copy(path, path.with_stem(f"{path.stem} (copy)"))
    split = job_for(tmp_path).split
    parts = split.train, split.validation, split.test
    assert [len(part) for part in parts] == [56, 6, 6]
    assert len(np.unique(np.concatenate([part.samples for part in parts]), axis=0)) == 28 + 6 + 6
    assert "copies of images that are held out" in split.warnings[0]


def test_a_test_image_is_taken_out_of_the_datas_own_training_split(tmp_path):
    stripes(tmp_path / "train"), stripes(tmp_path / "test", (("across", 1),))
    split = job_for(tmp_path, data={"validation": 0}).split
    assert (len(split.train), len(split.test)) == (39, 1)
    assert "train/across/0.png" in split.warnings[-1]


def test_settings_without_effect_are_named(tmp_path):
    settings = {"network": {"kind": "perceptron", "activation": "tanh"}, "training": {"decay_epochs": 3}}
    warnings = job_for(rings(tmp_path), **settings).warnings
    assert [warning.split()[0] for warning in warnings] == ["network.activation", "training.decay_epochs"]
    assert not job_for(rings(tmp_path), training={"decay": "step", "decay_epochs": 3}).warnings


def test_small_classes_and_broken_images_are_named_and_left_out(tmp_path):
    stripes(tmp_path, (("a", 8), ("b", 2), ("c", 8)))
    write(tmp_path / "c" / "broken.png", b"not an image")
    split = job_for(tmp_path).split
    assert split.classes == ("a", "c")
    assert [split.test.dataset.name(i).split("/")[-2] for i in range(2)] == ["a", "c"]
    assert split.test.dataset.labels.tolist() == [0, 1]
    assert all(name in "".join(split.warnings) for name in ("broken.png", "b/0.png", "b/1.png"))


def test_one_usable_class_is_refused(tmp_path):
    with pytest.raises(EdgeDNNError, match=r"(?s)needs two classes.*b/0\.png"):
        job_for(stripes(tmp_path, (("a", 8), ("b", 1))))


def test_bad_boxes_and_lone_labels_are_named(tmp_path):
    shapes(tmp_path, 12)
    write(tmp_path / "Annotations" / "0.xml", voc(("red", -1, 5, 0, 9), size=(96, 64)))
    write(tmp_path / "Annotations" / "1.xml", voc(("red", 200, 5, 220, 9), size=(96, 64)))
    write(tmp_path / "Annotations" / "lost.xml", voc(("red", 1, 1, 9, 9)))
    job = job_for(tmp_path)
    assert (job.recipe.task, job.input.shape) == ("detect", (64, 96, 3))
    assert all(name in "".join(job.split.warnings) for name in ("0.xml", "1.xml", "lost.xml"))


def test_contradictions_are_listed_together(tmp_path):
    with pytest.raises(EdgeDNNError, match=r"(?s)needs rows and columns.*are for images"):
        job_for(rings(tmp_path), network={"kind": "cnn"}, augment={"flip": "both"})
