"""MODEL.h5 OUTPUT.tflite [CALIBRATION.npy]: TFLiteConverter with its defaults, to full int8 if samples are given."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras


def main(model: str, output: str, calibration: str | None = None) -> None:
    converter = tf.lite.TFLiteConverter.from_keras_model(tf_keras.models.load_model(model, compile=False))
    if calibration:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([sample[None]] for sample in np.load(calibration))
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
    Path(output).write_bytes(converter.convert())


if __name__ == "__main__":
    main(*sys.argv[1:])
