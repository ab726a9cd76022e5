"""An int8 .tflite as C99 that needs no interpreter, no heap and no library."""

from edgednn.deploy.standalone.export import StandaloneExport, export_standalone

__all__ = ["StandaloneExport", "export_standalone"]
