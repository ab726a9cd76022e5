"""An int8 .tflite as C99 that needs no interpreter, no heap and no library."""
