"""The device: runs the bytes of a model file as a board's firmware does."""
