"""The .tflite format as plain records, with `loads` and `dumps`.

The generated `tflite` package is not used: importing it takes as long as importing NumPy.
"""

from firmware_sim.formats.tflite.reading import loads
from firmware_sim.formats.tflite.records import ABSENT, Model, Operator, Options, Quantization, Signature, Tensor
from firmware_sim.formats.tflite.writing import dumps

__all__ = ["ABSENT", "Model", "Operator", "Options", "Quantization", "Signature", "Tensor", "dumps", "loads"]
