"""A .tflite as C sources, with everything that firmware needs to know to run it in TFLite Micro."""
