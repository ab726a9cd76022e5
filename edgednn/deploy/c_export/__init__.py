"""A .tflite as C sources, with everything that firmware needs to know to run it in TFLite Micro."""

from edgednn.deploy.c_export.sources import Export, export

__all__ = ["Export", "export"]
