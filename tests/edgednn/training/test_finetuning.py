import numpy as np
import pytest

from edgednn.errors import EdgeDNNError
from edgednn.training.backend import keras
from tests.support.training import fit, job_for, network_for, stripes

layers = keras.layers


def saved_base(path, *first):
    trunk = keras.Sequential(
        [keras.Input((16, 16, 3)), layers.Conv2D(4, 3, name="edges"), layers.BatchNormalization(name="norm")]
    )
    head = layers.Conv2D(4, 3, name="parts"), layers.Flatten(), layers.Dense(7, "softmax")
    model = keras.Sequential([keras.Input((16, 16, 3)), *first, trunk, *head])
    model.save(path)
    return model


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_frozen_layers_stay_and_the_rest_learn_slowly(tmp_path, suffix):
    base = saved_base(tmp_path / f"base.{suffix}")
    settings = {"base": {"model": f"base.{suffix}", "frozen": ["edg*"]}, "input": {"size": [20, 20]}}
    job = job_for(stripes(tmp_path / "data"), **settings, training={"epochs": 1, "batch": 64, "decay": "none"})
    network = network_for(job)
    fit(job, network)
    changes = [
        np.abs(new - old).max()
        for new, old in zip(network.model.get_weights()[:7], base.get_weights()[:7], strict=True)
    ]
    assert changes == pytest.approx([0] * 6 + [0.003 * 0.03], rel=0.01)
    assert network.model.output_shape == (None, 2)


def test_an_unknown_layer_name_suggests_the_nearest(tmp_path):
    saved_base(tmp_path / "base.keras")
    with pytest.raises(EdgeDNNError, match=r"no layer is named 'edgs'\. The nearest are edges"):
        network_for(job_for(stripes(tmp_path / "data"), base={"model": "base.keras", "frozen": ["edgs"]}))


def test_code_in_a_base_is_not_run(tmp_path):
    marker = str(tmp_path / "ran")
    saved_base(tmp_path / "base.h5", layers.Lambda(lambda x: (open(marker, "w").close(), x)[1]))  # noqa: PTH123
    (tmp_path / "ran").unlink()
    with pytest.raises(EdgeDNNError, match="Lambda"):
        network_for(job_for(stripes(tmp_path / "data"), base={"model": "base.h5"}))
    assert not (tmp_path / "ran").exists()


def test_imagenet_weights_are_asked_of_keras(tmp_path, monkeypatch):
    asked = []

    def offline(name, *_, **__):
        asked.append(name)
        raise Exception("URL fetch failure")

    monkeypatch.setattr("keras.src.utils.file_utils.get_file", offline)
    job = job_for(stripes(tmp_path / "data"), base={"model": "imagenet"})
    with pytest.raises(EdgeDNNError, match="Go online once"):
        network_for(job)
    assert asked == ["mobilenet_2_5_128_tf_no_top.h5"]

    monkeypatch.setattr("keras.src.utils.file_utils.get_file", lambda *_, **__: tmp_path / "top.weights.h5")
    stock = keras.applications.MobileNet((128, 128, 3), 0.25, include_top=False, weights=None)
    stock.save_weights(tmp_path / "top.weights.h5")
    model = network_for(job).model
    np.testing.assert_array_equal(model.get_layer("conv_pw_13").kernel, stock.get_layer("conv_pw_13").kernel)
    assert job.input.preprocessing.input_range == (-1, 1)


def test_a_keras_2_mobilenet_loses_its_classifier(tmp_path, corpus):
    job = job_for(stripes(tmp_path / "data"), base={"model": str(corpus / "keras" / "mbnet128_0.25.h5")})
    assert (job.input.shape, job.input.preprocessing.input_range) == ((128, 128, 3), (-1, 1))
    assert network_for(job).reused[-1].name == "conv_pw_13_relu"
