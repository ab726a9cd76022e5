"""Each diagnosis on a real run that has its fault, and on the same run once the advice is taken."""

import numpy as np
import pytest

from edgednn.training import train
from edgednn.training.diagnosis import diagnose
from edgednn.training.history import Epoch, History
from edgednn.training.recipe import parse
from tests.support.training import arrays, fit, job_for, network_for, rings

SGD = {"optimizer": "sgd", "decay": "none"}
DEEP = {"widths": [16] * 8}


def faults(data, network=(), **training):
    job = job_for(data, network=dict(network), training={"epochs": 15, **training})
    return [diagnosis.fault for diagnosis in diagnose(fit(job, network_for(job)), job.recipe)]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, []),
        ({"learning_rate": 3}, ["learning rate too high"]),
        ({"learning_rate": 1e6, "loss": "mse", "network": {"output": "linear"}, **SGD}, ["learning rate too high"]),
        ({"learning_rate": 3e-4}, ["learning rate too low"]),
        ({"learning_rate": 1e-7, **SGD}, ["learning rate too low"]),
        ({"learning_rate": 0.05, "batch": 1, "epochs": 8, **SGD}, ["batch too small"]),
        ({"learning_rate": 0.05, "batch": 32, **SGD}, []),
        ({"network": {"kind": "perceptron"}, "learning_rate": 0.1}, ["too little capacity"]),
        ({"network": {**DEEP, "activation": "sigmoid"}, **SGD}, ["vanishing gradients"]),
        ({"network": {**DEEP, "initializer": "msra"}, **SGD}, []),
    ],
    ids=str,
)
def test_faults_in_learning(tmp_path, settings, expected):
    assert faults(rings(tmp_path), **settings) == expected


@pytest.mark.parametrize(("samples", "epochs", "expected"), [(120, 20, ["overfitting"]), (2000, 4, [])])
def test_overfitting_goes_with_more_data(tmp_path, samples, epochs, expected):
    x = np.random.default_rng(0).normal(size=(samples, 40))
    assert faults(arrays(tmp_path, x, x[:, :20].sum(axis=1) > 0), epochs=epochs) == expected


def test_a_rare_class_is_named_and_found_once_it_is_balanced(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.random(1500) < 0.04
    data = arrays(tmp_path, rng.normal(1.0 * y[:, None], 1, (len(y), 2)), y)
    assert faults(data, epochs=4) == ["rare class"]
    job = job_for(data, training={"epochs": 4, "balance": True})
    assert min(each.recall for each in fit(job, network_for(job)).recalls) > 0.6


def test_only_the_augmentation_that_destroys_the_classes_is_blamed(tmp_path):
    y = np.arange(100) % 2
    ramps = np.linspace(-60, 60, 12) * (2 * y - 1)[:, None, None]
    x = np.random.default_rng(0).normal(128 + ramps, 20, (len(y), 12, 12)).astype(np.uint8)
    settings = {"network": {"widths": [4]}, "augment": {"flip": "horizontal"}, "training": {"epochs": 8}}
    job = job_for(arrays(tmp_path, x, y), **settings)
    diagnosis = diagnose(fit(job, network_for(job)), job.recipe)[0]
    assert (diagnosis.fault, diagnosis.remedy) == ("harmful augmentation", 'Set augment.flip = "none"')


def test_the_default_colour_changes_are_off_where_classes_differ_by_brightness(tmp_path):
    y = np.arange(150) % 3
    x = np.random.default_rng(0).normal(100 + 15 * y, 5, (8, 8, len(y))).T.astype(np.uint8)
    settings = {"network": {"widths": [4]}, "training": {"epochs": 1}, "target": "tflite"}
    assert train(arrays(tmp_path, x, y), tmp_path, **settings).plan.recipe.augment.colour == 0


def test_both_curves_are_measured_on_the_same_mix_of_classes(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.random(6000) < 0.1
    job = job_for(arrays(tmp_path, rng.normal(1.0 * y[:, None], 1, (6000, 2)), y), training={"epochs": 2, "batch": 64})
    last = fit(job, network_for(job)).epochs[-1]
    assert last.score == pytest.approx(last.validation_score, abs=0.04)


@pytest.mark.parametrize(("score", "expected"), [(0.95, []), (0.3, ["batch too small"])])
def test_an_anchor_free_detectors_small_batch_is_no_fault_if_it_learns(score, expected):
    recipe = parse({"task": "detect", "network": {"boxes": "anchor_free"}, "training": {"batch": 4}})
    losses = 4.6, 3.4, 2.0, 2.9, 1.4, 2.0, 0.5
    epochs = tuple(Epoch(number, 0.01, loss, score, loss, score, loss) for number, loss in enumerate(losses))
    history = History(epochs, 6, "mAP@0.5", 0, 1, 1, False)
    assert [each.fault for each in diagnose(history, recipe)] == expected
