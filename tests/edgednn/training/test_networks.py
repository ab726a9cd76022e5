"""The pieces of a recipe, each against what it is defined to do."""

from functools import partial

import numpy as np
import pytest

from edgednn.data import Boxes
from edgednn.data.images import WHOLE
from edgednn.outputs.mean_ap import overlaps
from edgednn.outputs.yolo2 import Yolo2
from edgednn.training import anchor_free, yolo
from edgednn.training.augmentation import augment_images
from edgednn.training.backend import keras
from edgednn.training.initializers import initial_kernel
from edgednn.training.optimizers import optimizer_for
from edgednn.training.recipe import AugmentSettings
from tests.support.training import arrays, fit, job_for, network_for, rings, stripes


def boxes_of(*edges):
    return Boxes(np.array(edges, np.float32), np.arange(len(edges)), np.zeros(len(edges), bool))


@pytest.mark.parametrize(
    ("name", "mean", "deviation"),
    [
        ("constant", 0.1, 0),
        ("gaussian", 0, 0.1),
        ("uniform", 0, 0.1 / 3**0.5),
        ("xavier", 0, (2 / (9 * 32 + 9 * 64)) ** 0.5),
        ("msra", 0, (2 / (9 * 32)) ** 0.5),
        ("positive_unitball", 1 / 288, 1 / 288 / 3**0.5),
    ],
)
def test_initializers_have_their_statistics(name, mean, deviation):
    kernel = initial_kernel(name, 0.1, (3, 3, 32, 64), seed=1)
    assert kernel.mean() == pytest.approx(mean, abs=deviation / 20 + 1e-6)
    assert kernel.std() == pytest.approx(deviation, rel=0.03, abs=1e-6)


def test_bilinear_kernels_interpolate():
    kernel = initial_kernel("bilinear", 0, (3, 3, 2, 4), seed=1)
    np.testing.assert_allclose(kernel[..., 1, 2] / kernel[1, 1, 1, 2], np.outer([0.5, 1, 0.5], [0.5, 1, 0.5]))
    assert initial_kernel("bilinear", 0, (5, 4), seed=1).shape == (5, 4)


@pytest.mark.parametrize("settings", [{"flip": "both"}, {"rotation": 60}, {"scale": 0.3, "crop": 0.1, "rotation": 20}])
def test_boxes_follow_their_objects(settings):
    rows, columns = np.mgrid[:60, :100] + 0.5
    ellipse = (((columns - 42) / 12) ** 2 + ((rows - 27) / 6) ** 2 <= 1).astype(np.uint8) * 255
    images, boxes = np.tile(ellipse[None, ..., None], (16, 1, 1, 1)), [boxes_of((0.3, 0.35, 0.54, 0.55))] * 16
    moved, followed = augment_images(images, boxes, AugmentSettings(**settings), np.random.default_rng(0))
    assert len(np.unique(moved, axis=0)) >= 4
    for image, found in zip(moved, followed, strict=True):
        y, x = np.nonzero(image[..., 0] > 127)
        np.testing.assert_allclose(
            found.corners[0] * (100, 60, 100, 60), (x.min(), y.min(), x.max() + 1, y.max() + 1), atol=1
        )


def test_colour_and_noise_change_pixels_by_about_their_strength():
    grey = np.full((64, 8, 8, 3), 100, np.uint8)

    def changed(**settings):
        return augment_images(grey, (), AugmentSettings(**settings), np.random.default_rng(0))[0]

    assert (changed() == 100).all()
    assert changed(noise=0.04).std() == pytest.approx(0.04 * 255, rel=0.05)
    assert 75 < changed(colour=0.2).min() < 85 and 115 < changed(colour=0.2).max() < 127


def test_a_head_that_meets_its_targets_decodes_to_the_boxes_in_the_firmware():
    grid, truth = (6, 10), boxes_of((0.1, 0.2, 0.3, 0.6), (0.55, 0.5, 0.61, 0.58))
    anchors = yolo.fit_anchors([truth], grid)
    target = yolo.encode(truth, anchors, grid)
    centre = target[..., :2].clip(0.002, 0.998)
    parts = np.log(centre / (1 - centre)), np.log(target[..., 2:4].clip(0.1) / anchors), 14 * target[..., 4:5] - 7
    head = np.concatenate([*parts, 7 * np.eye(2)[target[..., 5].astype(int)]], axis=-1).reshape(*grid, -1)
    output = Yolo2("head", head.shape, anchors=tuple(map(tuple, anchors)))
    found = sorted(output.decode([head[None]], (), [WHOLE], 0.5)[0].objects, key=lambda each: each.index)
    assert [each.index for each in found] == [0, 1]
    assert overlaps(np.array([each.box for each in found]), truth.corners).diagonal().min() > 0.75
    right, wrong = (float(yolo.loss(target[None], h[None].astype("f"), anchors)) for h in (head, np.roll(head, 1, 1)))
    assert right < 1 < wrong


@pytest.mark.parametrize("method", ["standard", "pca", "whiten"])
def test_normalization_is_part_of_the_model(tmp_path, method):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(400, 4)) @ rng.normal(size=(4, 4)) + 3) * (1e-3, 1, 1, 1e3)
    job = job_for(arrays(tmp_path, x, x[:, 0]), input={"normalize": method})
    model = network_for(job).model
    values = keras.Model(model.input, model.get_layer("dense_1").input)(job.split.train.samples).numpy()
    covariance = np.cov(values, rowvar=False, bias=True)
    np.testing.assert_allclose(values.mean(axis=0), 0, atol=1e-3)
    assert np.allclose(covariance, np.diag(covariance.diagonal()), atol=1e-3) == (method != "standard")
    assert np.allclose(covariance.diagonal(), 1, atol=1e-3) == (method != "pca")


def test_images_are_standardized(tmp_path):
    job = job_for(stripes(tmp_path), input={"normalize": "standard"})
    values = job.input.to_source(job.split.train.samples)
    assert abs(values.mean()) < 0.02 and values.std() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("decay", "rates"),
    [
        ("none", (1, 1, 1)),
        ("step", (1, 0.5, 0.25)),
        ("exponential", (0.5**0.5, 0.5**1.5, 0.25)),
        ("cosine", (0.895, 0.17, 0.01)),
    ],
)
def test_schedules_count_epochs_even_with_accumulation(tmp_path, decay, rates):
    training = {"decay": decay, "decay_epochs": 10, "epochs": 20, "learning_rate": 1, "accumulate": 2}
    job = job_for(rings(tmp_path), training=training)
    optimizer = optimizer_for(network_for(job), job.recipe, steps_per_epoch=4)
    for epoch, rate in zip((5, 15, 20), rates, strict=True):
        optimizer.variables[0].assign(4 * epoch)
        assert float(optimizer.learning_rate) == pytest.approx(rate, abs=0.005)


def trained_weights(data, network=(), **training):
    settings = {"epochs": 1, "batch": 64, "decay": "none", **training}
    job = job_for(data, data={"validation": 0, "test": 0}, network=dict(network), training=settings)
    built = network_for(job)
    before = built.model.get_weights()
    fit(job, built)
    return [after - start for start, after in zip(before, built.model.get_weights(), strict=True)]


def test_accumulated_batches_make_one_large_one(tmp_path):
    data = rings(tmp_path, 64)
    large, accumulated = (
        trained_weights(data, optimizer="sgd"),
        trained_weights(data, optimizer="sgd", batch=16, accumulate=4),
    )
    assert np.abs(large[0]).max() > 1e-5
    np.testing.assert_allclose(accumulated[0], large[0], atol=1e-6)


def test_rate_multipliers_scale_adams_steps(tmp_path):
    steps = trained_weights(
        rings(tmp_path, 64), learning_rate=0.01, rate_multipliers=[["dense_*", 0.1], ["dense_2", 0]]
    )
    # Adam's first step is the learning rate.
    assert [np.abs(kernel).max() for kernel in steps[::2]] == pytest.approx([0.001, 0, 0.01], rel=0.01)


def test_penalties_and_dropout_reach_the_layers(tmp_path):
    model = network_for(job_for(rings(tmp_path), network={"l1": 0.1, "l2": 0.01, "dropout": 0.3})).model
    kernels = model.get_weights()[::2]
    assert float(sum(model.losses)) == pytest.approx(
        sum(0.1 * abs(k).sum() + 0.01 * (k**2).sum() for k in kernels), 1e-4
    )
    assert model.get_layer("dropout_2").rate == 0.3


def test_anchor_free_targets_decode_to_their_boxes():
    boxes = Boxes(np.array([[0.1, 0.2, 0.4, 0.9], [0.7, 0.05, 0.75, 0.15]]), np.array([1, 0]), np.zeros(2, bool))
    target = anchor_free.encode(boxes, (6, 8), 2)[None]
    head = np.concatenate([target[..., :4], 14 * target[..., 4:] - 7], axis=-1)
    found = anchor_free.detector((96, 160, 3), (6, 8), 2).decode([head], (), [WHOLE], 0.5)[0].objects
    found.sort(key=lambda each: -each.index)
    np.testing.assert_allclose([each.box for each in found], boxes.corners, atol=1e-6)
    loss = partial(anchor_free.loss, target, weights=anchor_free.class_weights(target))
    assert loss(head) < 0.01 < loss(head + np.float32([0.5, 0, 0, 0, 0, 0]))


def test_a_class_with_few_cells_weighs_more_up_to_a_limit():
    target = np.zeros((1, 200, 4 + 4), np.float32)
    target[0, :, 4:7] = np.eye(3)[np.repeat([0, 1, 2], [183, 16, 1])]
    common, rare, lone, absent = weights = anchor_free.class_weights([target])
    assert common < rare < lone == absent == pytest.approx(10 * common)
    assert (target[..., 4:] * weights).sum() == pytest.approx(200, rel=0.05)
