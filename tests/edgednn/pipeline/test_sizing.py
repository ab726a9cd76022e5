import re

import pytest

import edgednn
from edgednn.errors import TooLarge
from tests.support.onnx_models import Builder

OPTIONS = {"target": "k210", "input_kind": "image", "input_range": (0, 1)}


def too_wide(folder, flatten=False):
    model = Builder([1, 3, 64, 640])
    x = model.Relu(model.Conv("x", model.weights(4, 3, 3, 3), pads=[1] * 4, strides=[2, 2]))
    x = model.MaxPool(x, kernel_shape=[4, 4], strides=[4, 4])
    return model.save(folder, model.MatMul(model.Flatten(x), model.weights(2560, 2)) if flatten else x)


def test_the_size_that_is_named_converts_and_the_next_does_not(tmp_path):
    path = too_wide(tmp_path)
    with pytest.raises(TooLarge, match="width is 640") as refusal:
        edgednn.convert(path, output_dir=tmp_path, **OPTIONS)
    height, width = map(int, re.search(r"Add --input-size (\d+)x(\d+)$", str(refusal.value)).groups())
    assert edgednn.convert(path, output_dir=tmp_path, input_size=(height, width), **OPTIONS).files
    with pytest.raises(TooLarge):
        edgednn.convert(path, output_dir=tmp_path, input_size=(height, width + 8), **OPTIONS)


def test_a_model_that_cannot_be_resized_is_not_told_to_be(tmp_path):
    with pytest.raises(TooLarge, match="trained for an input of 48x512") as refusal:
        edgednn.convert(too_wide(tmp_path, flatten=True), output_dir=tmp_path, **OPTIONS)
    assert "--input-size" not in str(refusal.value)
