"""TFLite Micro: its int8 reference kernels, bit for bit, and its arena."""
