import numpy as np
from PIL import Image

import edgednn
from firmware_sim.formats import tflite
from tests.support.converted import colour_classifier, tinted


def test_an_int8_file_with_a_float_input_takes_images(tmp_path):
    """As TFLiteConverter writes it by default: a QUANTIZE comes first."""
    ours = colour_classifier(tmp_path).with_name("model.tflite")
    model = tflite.loads(ours.read_bytes())
    floats = tflite.Tensor("floats", model.tensors[model.inputs[0]].shape, "float32")
    entry = tflite.Operator("QUANTIZE", (len(model.tensors),), model.inputs, tflite.Options())
    model = tflite.Model((*model.tensors, floats), (entry, *model.operators), entry.inputs, model.outputs)
    (tmp_path / "other").mkdir()
    (theirs := tmp_path / "other/theirs.tflite").write_bytes(tflite.dumps(model))
    Image.fromarray(tinted(1)[0][0]).save(image := tmp_path / "red.png")

    np.testing.assert_array_equal(edgednn.load(theirs).predict(image)[0], edgednn.load(ours).predict(image)[0])
