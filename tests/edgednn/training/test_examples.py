"""How data becomes classes and splits. Near copies stay on one side."""

import numpy as np
import pytest
from PIL import Image

from edgednn.data.scenes import scenes, still_classes
from tests.support.datasets import table
from tests.support.training import arrays, job_for


def clips(count, frames, seed=0):
    """A camera pans over each scene, by a pixel a frame."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        scene = np.asarray(Image.fromarray(rng.integers(0, 256, (4, 6, 3), np.uint8)).resize((48 + frames, 48)))
        yield [(scene[:, x : x + 48] + rng.normal(0, 3, (48, 48, 3))).clip(0, 255) for x in range(frames)]


def split_of(folder, count, frames, seed=0):
    x = np.concatenate(list(clips(count, frames, seed))).astype(np.uint8)
    return job_for(arrays(folder, x, np.arange(len(x)) // frames % 2), seed=seed).split


@pytest.mark.parametrize("count", [6, 16])
@pytest.mark.parametrize("seed", range(3))
def test_a_clip_is_never_divided(tmp_path, seed, count):
    split = split_of(tmp_path, count, 12, seed)
    parts = split.train, split.validation, split.test
    assert sorted(clip for part in parts for clip in set(part.dataset.rows // 12)) == list(range(count))
    assert all(set(part.dataset.labels) == {0, 1} for part in parts) and not split.warnings


def test_a_single_recording_is_cut_into_stretches(tmp_path):
    split = split_of(tmp_path, 2, 70)
    assert np.count_nonzero(np.diff(split.test.dataset.rows) > 1) <= 1 and "will flatter" in split.warnings[0]


@pytest.mark.parametrize(("heading", "classes"), [("label", ("10", "20", "30")), ("price", ())])
def test_codes_are_classes_under_a_heading_that_says_so(tmp_path, heading, classes):
    path = table(tmp_path / "a.csv", {"a": np.sin(range(30)), heading: [10, 20, 30] * 10})
    assert job_for(path).split.classes == classes


def test_separate_images_of_one_kind_are_separate_scenes(corpus):
    with np.load(corpus / "data/cifar10_test.npz") as data:
        images = data["x"][data["y"] == 0]
    assert len(set(scenes(images))) > 0.85 * len(images)


def test_only_a_still_cameras_classes_are_one_scene():
    generator, labels = np.random.default_rng(0), np.arange(60) // 20
    views = generator.uniform(0, 255, (60, 16, 16, 3))
    views[:40] = views[labels[:40]] + generator.normal(0, 4, views[:40].shape)
    assert still_classes(views, labels).tolist() == [0, 1]
    # Before a fixed camera, the classes are as near to each other as their images are.
    assert not len(still_classes(views[:20], np.arange(20) % 2))
